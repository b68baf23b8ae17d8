"""Samplers and shards. The expected indices are MindSpore 2.10's."""

from collections import Counter

import numpy as np
import pytest

from mindspore import dataset as ds


def rows(count=10, **options):
    return ds.GeneratorDataset(range(count), "label", **options)


def indices(data):
    found = [int(index) for (index,) in data]
    assert len(found) == len(data)
    return found


class Backwards(ds.Sampler):
    def __init__(self, step):
        self._size = step  # and no call of the base class's constructor

    def __iter__(self):
        yield from range(self.dataset_size - 1, -1, -self._size)


class Indexed:
    __getitem__ = (6, 6, 2).__getitem__


def with_child(sampler, child):
    sampler.add_child(child)
    return sampler


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"sampler": ds.SequentialSampler(7, 20)}, [7, 8, 9]),
        ({"sampler": ds.SubsetSampler(np.array([3, 1, 2]), 2)}, [3, 1]),
        ({"sampler": ds.DistributedSampler(3, 1, False)}, [1, 4, 7, 0]),
        ({"sampler": ds.DistributedSampler(3, 0, False, offset=1)}, [2, 5, 8]),
        ({"sampler": ds.WeightedRandomSampler([0, 0, 2], 3)}, [2, 2, 2]),
        ({"sampler": with_child(ds.SequentialSampler(1, 2), ds.SubsetSampler([9, 7, 5, 3]))}, [7, 5]),
        ({"sampler": Backwards(4)}, [9, 5, 1]),
        ({"sampler": Indexed()}, [6, 6, 2]),
        ({"sampler": iter([3, 1, 4]), "num_samples": 2}, [3, 1]),
        ({"shuffle": False, "num_shards": 3, "shard_id": 2, "num_samples": 2}, [2, 5]),
    ],
)
def test_a_sampler_chooses_the_rows_of_every_epoch(options, expected):
    data = rows(**options)
    assert indices(data) == indices(data) == expected


def test_random_samplers_draw_anew_for_each_epoch():
    ds.config.set_seed(0)
    for sampler, expected in (None, range(40)), (ds.SubsetRandomSampler(range(5, 25)), range(5, 25)):
        data = rows(40, sampler=sampler)
        assert indices(data) != indices(data) and sorted(indices(data)) == list(expected)
    assert len(set(indices(rows(40, sampler=ds.RandomSampler(True))))) < 35
    assert sorted(indices(rows(sampler=ds.WeightedRandomSampler([1, 0, 9], replacement=False)))) == [0, 2]
    assert 300 < sum(indices(rows(450, sampler=ds.WeightedRandomSampler([1, 3])))) < 375
    by_class = ds.NumpySlicesDataset({"label": [4, 1, 4, 4, 4, 7]}, sampler=ds.PKSampler(2))
    assert indices(by_class) == [1, 1, 4, 4, 7, 7]


def test_shuffled_shards_divide_each_epoch_whatever_else_is_drawn():
    shards = [rows(12, num_shards=3, shard_id=number).create_tuple_iterator() for number in range(3)]
    first, second = ([int(index) for shard in shards for (index,) in shard] for _ in range(2))
    assert first != second and sorted(first) == sorted(second) == list(range(12))


def test_a_sampler_can_be_added_and_can_divide_a_concatenation():
    data = rows(sampler=Backwards(2))
    data.add_sampler(ds.SequentialSampler(3))
    assert indices(data) == [3, 1]
    joined = rows(5, shuffle=False) + ds.PaddedDataset([{"label": -1}])
    joined.use_sampler(ds.DistributedSampler(2, 1, False))
    assert indices(joined) == [1, 3, -1]
    joined.use_sampler(ds.RandomSampler())
    assert Counter(indices(joined)) == Counter(range(-1, 5))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": [10]}, "got the index 10 from its sampler, but has 10 rows"),
        ({"sampler": [0.5]}, "needs integers from its sampler"),
        ({"sampler": 3}, "needs a Sampler or an iterable"),
        ({"sampler": [1], "shuffle": True}, "needs either a sampler, or shuffle"),
        ({"num_shards": 2}, "needs both num_shards and shard_id"),
        ({"num_shards": 2, "shard_id": 2}, "needs a shard_id from 0 to 1"),
    ],
)
def test_a_wrong_choice_is_refused(options, message):
    with pytest.raises((IndexError, TypeError, ValueError), match=f"GeneratorDataset {message}"):
        indices(rows(**options))
