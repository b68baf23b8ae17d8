"""Parameters' names are those that MindSpore 2.10 gives, and checkpoints are matched by them or by paths."""

import logging
import os
import stat

import pytest

import mindspore as ms
from mindspore import Parameter, ParameterTuple, Tensor, nn


def number(value=0.0, name=None):
    return Parameter(Tensor([value]), name)


class Holder(nn.Cell):
    def __init__(self, **attributes):
        super().__init__()
        for name, value in attributes.items():
            setattr(self, name, value)


def leaf():
    return Holder(w=number())


def names(net):
    return [each.name for each in net.get_parameters()]


def values(net):
    return {path: each.item() for path, each in net.parameters_and_names()}


def appended(**containers):
    net = Holder(**containers)
    for container in containers.values():
        container.append(leaf())
    return net


def replaced():
    net = Holder(d=leaf(), o=Holder(d=leaf()))
    net.d.w, net.o.d = number(), leaf()
    return net


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: appended(a=nn.CellList()), "0.w"),
        (lambda: appended(a=nn.CellList([leaf()])), "a.0.w a.1.w"),
        (lambda: appended(a=nn.SequentialCell(nn.ReLU())), "1.w"),
        (lambda: appended(a=nn.SequentialCell({"k": leaf()})), "a.k.w a.1.w"),
        (lambda: appended(a=nn.CellList([nn.SequentialCell(leaf())])), "a.0.0.w a.0.1.w"),
        (lambda: appended(a=nn.CellList([nn.SequentialCell(leaf()) for _ in "12"])), "a.0.0.w a.1.0.w a.2.w"),
        (lambda: Holder(o=appended(a=nn.CellList())), "o.a.0.w"),
        (lambda: appended(a=nn.CellList(), b=nn.CellList()), "a.0.w b.0.w"),  # equal names become paths
        (lambda: Holder(t=ParameterTuple([number(), number(name="x")]), u=number(name="y")), "Parameter$1 x y"),
        (lambda: Holder(o=Holder(t=ParameterTuple([number()]), u=number(name="y"))), "o.Parameter$1 o.u"),
        (replaced, "w d.w"),
    ],
)
def test_names(make, expected):
    assert names(make()) == expected.split()


def test_a_checkpoint_is_read_by_names_or_by_paths_as_a_whole():
    for stored in ({"w": 1.0, "d.w": 2.0}, {"d.w": 1.0, "o.d.w": 2.0}):
        net = replaced()
        assert ms.load_param_into_net(net, {key: number(value) for key, value in stored.items()}, True) == ([], [])
        assert values(net) == {"d.w": 1, "o.d.w": 2}


@pytest.mark.parametrize("prefix", ["", "network."])
def test_a_training_checkpoint_from_the_first_release_loads_whole(prefix):
    net = appended(a=nn.CellList())
    net.t, net.u = ParameterTuple([number()]), number(name="given")
    optimizer = nn.Momentum(net.trainable_params(), 0.1, 0.9)
    step = Holder(network=net, optimizer=optimizer) if prefix else nn.TrainOneStepCell(net, optimizer)
    weights = {f"{prefix}t.0": 1.0, f"{prefix}u" if prefix else "given": 2.0, f"{prefix}a.0.w": 3.0}
    stored = {key: number(value) for key, value in weights.items()}
    stored |= {"moments.t.0": number(4.0), "moments.given": number(5.0), "moments.a.0.w": number(6.0)}
    stored |= {"global_step": Tensor([7], ms.int32), "learning_rate": Tensor(8.0), "momentum": Tensor(9.0)}
    assert ms.load_param_into_net(step, stored) == ([], [])
    held = [*net.get_parameters(), *optimizer.moments, optimizer.global_step, optimizer.learning_rate]
    assert [each.item() for each in held] == [1, 2, 3, 4, 5, 6, 7, 8]


def test_parameters_that_a_checkpoint_leaves_unset_are_logged(caplog):
    with caplog.at_level(logging.WARNING, "cellc"):
        ms.load_param_into_net(Holder(a=number(), b=number()), {"a": number()})
    assert caplog.messages == ["The checkpoint has no value for 1 of 2 Parameters: b"]


def test_a_new_checkpoint_is_private_and_an_old_one_keeps_its_mode(tmp_path):
    ms.save_checkpoint(leaf(), path := tmp_path / "net.ckpt")
    assert stat.S_IMODE(os.stat(path).st_mode) == 0o600
    path.chmod(0o640)
    ms.save_checkpoint(leaf(), path)
    assert stat.S_IMODE(os.stat(path).st_mode) == 0o640


def test_a_state_dict_has_every_path_and_loads_from_any():
    shared = leaf()
    net = Holder(first=shared, second=shared, t=ParameterTuple([number()]))
    assert list(net.state_dict()) == ["Parameter$1", "first.w", "second.w"]
    net.load_state_dict({"first.w": Tensor([1.0]), "t.0": Tensor([2.0])})  # as the first release had it
    assert values(net) == {"Parameter$1": 2, "first.w": 1}


def test_children_are_replaced_through_cells():
    net = nn.SequentialCell(nn.ReLU(), nn.Tanh())
    net._cells["1"] = nn.Identity()
    assert list(net._cells) == ["0", "1"]
    assert net(Tensor([5.0])).item() == 5
