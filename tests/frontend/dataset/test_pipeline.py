"""The methods of a dataset, over rows that are in memory. The expected rows are MindSpore 2.10's."""

import itertools

import numpy as np
import pytest

import mindspore as ms
from mindspore import dataset as ds


def table(data):
    return [[value.tolist() for value in row] for row in data.create_tuple_iterator(output_numpy=True)]


def column(data):
    return [row[0] for row in table(data)]


def numbers(count=10, name="x"):
    return ds.NumpySlicesDataset(np.arange(count), name, shuffle=False)


def abc():
    return ds.GeneratorDataset([(1, 2.0, 3), (4, 5.0, 6)], ["a", "b", "c"], shuffle=False)


def ragged():
    return ds.GeneratorDataset([(np.arange(n), f"w{n}") for n in (1, 3, 2, 5, 4)], ["a", "b"], shuffle=False)


@pytest.mark.parametrize(
    ("data", "names", "first"),
    [
        (abc().map(lambda a: a + 1), "abc", [2, 2, 3]),
        (abc().map(lambda b: (b, -b), "b", ["p", "q"]), "pqac", [2, -2, 1, 3]),
        (abc().map(lambda c, b: (c, b), ["c", "b"], ["p", "q"]), "aqp", [1, 2, 3]),
        (abc().map([np.add, np.negative], ["c", "b"], "p"), "pa", [-5, 1]),
        (abc().map(lambda b: [b, b], "b"), "abc", [1, [2, 2], 3]),
        (abc().map(np.negative, "b", "a"), "ac", [-2, 3]),
        (abc().map(np.negative, "b", column_order=["b", "a"]), "ba", [-2, 1]),
        (abc().project(["c", "a"]).rename("a", "z"), "cz", [3, 1]),
        (abc().filter(lambda a, b, c: a > 1).filter(lambda c: c > 0, "c"), "abc", [4, 5, 6]),
        (ds.zip((abc(), numbers(5).repeat())).zip(numbers(3, "y")), "abcxy", [1, 2, 3, 0, 0]),
        (abc().batch(2, input_columns="b", per_batch_map=lambda b, _: (b[::-1],)), "abc", [[1, 4], [5, 2], [3, 6]]),
        (abc().batch(2, per_batch_map=lambda a, b, c, _: np.array(7), output_columns="p"), "p", [7]),
        (abc().apply(lambda data: data.skip(1)), "abc", [4, 5, 6]),
    ],
)
def test_columns_come_in_mindspores_order(data, names, first):
    rows = table(data)
    assert (data.get_col_names(), rows[0], len(data)) == (list(names), first, len(rows))


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (numbers(5).batch(2), [[0, 1], [2, 3], [4]]),
        (numbers(5).batch(2, True).repeat(2), [[0, 1], [2, 3]] * 2),
        (numbers().batch(lambda info: info.get_batch_num() + 1), [[0], [1, 2], [3, 4, 5], [6, 7, 8, 9]]),
        (numbers(3).repeat().skip(1).take(5), [1, 2, 0, 1, 2]),
        (numbers(3).skip(9).repeat(2), []),
        (numbers(2) + numbers(1) + [numbers(3).take(-1)], [0, 1, 0, 0, 1, 2]),
        (numbers(3).flat_map(lambda row: numbers(row[0] + 1)), [0, 0, 1, 0, 1, 2]),
        (ds.GeneratorDataset(itertools.count(), "x", num_samples=3), [0, 1, 2]),
        (ds.GeneratorDataset(numbers(4).batch(2), "x"), [[0, 1], [2, 3]]),
        (ds.GeneratorDataset(range(9), "x", batch_sampler=[[1, 2], [3]], collate_fn=sum), [3, 3]),
        (ds.GeneratorDataset([[np.arange(2)]], "x"), [[0, 1]]),
        (ds.GeneratorDataset([[1, 2]], "x"), [[1, 2]]),
        (ds.NumpySlicesDataset([[1], [2, 3]], shuffle=False), [[1], [2, 3]]),
        (ragged().take(3).padded_batch(2, pad_info={"a": None}), [[[0, 0, 0], [0, 1, 2]], [[0, 1]]]),
        (ragged().take(2).batch(2, pad_info={"a": ([2], -1)}), [[[0, -1], [0, 1]]]),
        (
            ragged().bucket_batch_by_length("a", [3, 5], [2, 2, 1], pad_info={"a": ([None], 9)}),
            [[[0, 9], [0, 1]], [[0, 1, 2, 3, 4]], [[0, 1, 2, 9], [0, 1, 2, 3]]],
        ),
        (
            ragged().bucket_batch_by_length("a", [4, 6], [2, 3, 1], None, {"a": ([None], 9)}, True, True),
            [[[0, 9, 9], [0, 1, 2]]],
        ),
    ],
)
def test_each_epoch_has_the_rows_that_the_size_promises(data, expected):
    assert (data.get_dataset_size(), column(data), column(data)) == (len(expected), expected, expected)


@pytest.mark.parametrize("once", [iter, zip, reversed, itertools.chain, lambda items: (each for each in items)])
def test_a_source_that_runs_out_serves_every_epoch(once):
    data = ds.GeneratorDataset(once([5, 5, 5]), "a")
    assert (len(data), column(data), column(data)) == (3, [5, 5, 5], [5, 5, 5])


def test_strings_and_dicts_are_columns():
    data = ds.GeneratorDataset(
        [("a", {"n": 1, "in": {"x": [1.0, 2]}}), ("bc", {"n": 2, "in": {"x": [3, 4]}})], ["s", "d"]
    )
    data.use_sampler([0, 1])
    ((text, fields),) = data.batch(2)
    assert (type(text), text.tolist()) == (np.ndarray, ["a", "bc"])
    assert isinstance(fields["n"], ms.Tensor) and fields["in"]["x"].tolist() == [[1, 2], [3, 4]]


def test_a_dataset_describes_itself():
    source = abc()
    data = source.batch(2).repeat(3)
    assert (source.output_shapes(), data.output_shapes()) == ([[], [], []], [[2], [2], [2]])
    assert data.output_types() == [np.int64, np.float64, np.int64]
    assert ragged().output_shapes(estimate=True) == [[None], []]
    assert (data.get_batch_size(), data.get_repeat_count(), data.num_classes()) == (2, 3, None)
    assert isinstance(data.children[0], ds.BatchDataset) and data.children[0].children[0].source is source.source
    assert (len(source.repeat()), source.repeat().get_repeat_count(), source[1][2]) == (2, -1, 6)


def test_an_iterator_counts_its_epochs():
    data = numbers(2).batch(1, per_batch_map=lambda x, info: ([info.get_epoch_num(), info.get_batch_num()],))
    rows = data.create_dict_iterator(num_epochs=2)
    assert [row["x"].tolist() for _ in range(2) for row in rows] == [[0, 0], [0, 1], [1, 0], [1, 1]]
    with pytest.raises(RuntimeError, match="served its 2 epochs"):
        next(rows)
    data.set_init_step(3)
    assert column(data) == [[1, 1]]


def halve(x, *_):
    for each in x if isinstance(x, list) else [x["x"] if isinstance(x, dict) else x]:
        each /= 2
    return x


def spoil(x):
    return halve(x) is not None


@pytest.mark.parametrize(
    "source",
    [
        lambda rows: ds.NumpySlicesDataset(rows, "x"),
        lambda rows: ds.GeneratorDataset(rows, "x"),
        lambda rows: ds.GeneratorDataset(iter(rows), "x"),
        lambda rows: ds.GeneratorDataset(lambda: map(ms.Tensor.from_numpy, rows), "x"),
        lambda rows: ds.PaddedDataset([{"x": row} for row in rows]),
        lambda rows: numbers(2).map(lambda n: rows[n]),
        lambda rows: ds.GeneratorDataset([{"x": row} for row in rows], "x").map([halve, lambda row: row["x"] * 2]),
    ],
)
def test_no_write_reaches_the_users_array(source):
    data = source(rows := np.full((2, 1), 8.0))
    changed = data.filter(spoil).map(halve).batch(2, per_batch_map=halve)
    for _ in range(2):
        assert column(changed) == [[[2], [2]]]
        for (row,) in data:
            row += 1
    assert rows.tolist() == [[8], [8]]


def test_a_buffer_that_the_user_fills_again_leaves_earlier_rows_alone():
    def fill(value):
        buffer[0] = value
        return buffer

    buffer = np.zeros(1)
    for data in ds.GeneratorDataset(lambda: map(fill, range(3)), "x"), numbers(3).map(fill):
        assert column(data.batch(3)) == [[[0], [1], [2]]]


def test_shuffling_follows_the_seed_and_a_look_at_the_data_draws_nothing():
    data, epochs = numbers(30).shuffle(8).filter(lambda x: x >= 0), []
    for looks in False, True:
        ds.config.set_seed(1)
        if looks:
            assert (len(data), data.output_shapes()) == (30, [[]])
        epochs.append([column(data), column(data)])
    assert epochs[0] == epochs[1] and epochs[0][0] != epochs[0][1] and sorted(epochs[0][0]) == list(range(30))


def test_a_pipeline_without_a_shuffle_leaves_numpys_generator_to_the_script():
    np.random.seed(0)
    column(numbers().map(np.negative).batch(2))
    assert np.random.rand() == np.random.RandomState(0).rand()


@pytest.mark.parametrize("randomize", [False, True])
@pytest.mark.parametrize(
    "data",
    [
        ds.GeneratorDataset(range(20), "x").map(np.copy),
        ds.GeneratorDataset(range(20), "x").shuffle(9).map(np.copy),
        ds.GeneratorDataset(range(12), "x") + ds.GeneratorDataset(range(12, 20), "x"),
    ],
)
def test_the_parts_of_a_split_never_share_a_row(data, randomize):
    train, test = data.split([0.7, 0.3], randomize)
    assert (len(train), len(test), sorted(column(train))) == (14, 6, sorted(column(train)))
    assert sorted(column(train) + column(test)) == list(range(20))
    assert sorted(itertools.chain(*map(column, train.split([9, 5])))) == sorted(column(train))


def test_fractions_are_rounded_as_in_mindspore():
    assert [column(part) for part in numbers().split([0.25, 0.25, 0.5], False)] == [[0, 1, 2], [3, 4], [5, 6, 7, 8, 9]]
    assert [len(part) for part in numbers().split([0.35, 0.35, 0.3])] == [3, 4, 3]


@pytest.mark.parametrize(
    ("mistake", "kind", "message"),
    [
        (lambda: abc().map(abs, "z"), ValueError, "map got the column 'z', but there are a, b, c"),
        (lambda: abc().map([None]), TypeError, "map needs a callable"),
        (lambda: abc().map(lambda a: (a, a)), ValueError, "map got 2 values, for the columns a"),
        (lambda: abc().map(lambda a: None), TypeError, "map needs arrays.*but got None"),
        (lambda: abc().map(abs, cache=1), NotImplementedError, "map supports only cache=None"),
        (lambda: ragged().batch(2), ValueError, "batch needs rows of one shape in 'a'"),
        (lambda: abc().batch(0), ValueError, "batch needs a positive batch_size"),
        (lambda: abc().zip(abc()), ValueError, "zip needs column names that differ"),
        (lambda: abc() + numbers(), ValueError, "concat needs datasets with the same columns"),
        (lambda: abc().split([0.9, 0.1]), ValueError, "split needs a row for each part"),
        (lambda: len(abc().repeat().filter(max)), ValueError, "cannot count rows that repeat forever"),
        (lambda: ds.GeneratorDataset([(1, 2)], "a"), ValueError, "GeneratorDataset got 2 values"),
        (lambda: ds.NumpySlicesDataset(([1], [1, 2])), ValueError, "needs columns of one length"),
    ],
)
def test_a_mistake_names_its_call_and_line(mistake, kind, message):
    with pytest.raises(kind, match=rf"{message}.*\n  in <lambda>, test_pipeline.py"):
        table(mistake())


@pytest.mark.parametrize("workers", [1, 2])
def test_sync_update_acts_on_the_next_batch(workers):
    policy = {"shift": 0}
    rows = ds.NumpySlicesDataset({"x": np.zeros(6, int)}).sync_wait("policy", callback=policy.update)
    batches = rows.map(lambda x: x + policy["shift"], num_parallel_workers=workers).batch(2)
    seen = []
    for (batch,) in batches:
        seen.append(batch.tolist())
        batches.sync_update("policy", data={"shift": len(seen)})
    assert seen == [[0, 0], [1, 1], [2, 2]]
    with pytest.raises(ValueError, match="conditions"):
        batches.sync_update("other")
