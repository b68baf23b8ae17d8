"""What `make arm-check` runs. A group of cases is one object file, with an entry for each."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import cells
import data
import numpy as np
from llama import Llama
from support import assert_same, normal
from support.attention import SPELLINGS, assert_gradients, with_gradients

import cellc
import mindspore as ms
from cellc.cli.conform import samples
from cellc.frontend.ops.operator import OPERATORS
from cellc.frontend.trees import leaves
from mindspore import Parameter, Tensor, ops

OPERATORS_IN_A_GROUP = 40


class Case(NamedTuple):
    """`check` is given a function that calls the entry, and returns its results in a list."""

    name: str
    function: Callable[..., Any]
    inputs: Sequence[Any]
    check: Callable[[Callable[..., list[np.ndarray]]], None]
    weights: str | None = None


def groups(all_dtypes):
    """By name, functions that give cases."""
    operators = [each for each in OPERATORS if each.samples]
    found = {each.__name__: each for each in (attention, sorting, narrow_weights, convolutions, language_model, resnet)}
    for start in range(0, len(operators), OPERATORS_IN_A_GROUP):
        some = operators[start : start + OPERATORS_IN_A_GROUP]
        found[f"operators {start}-{start + len(some) - 1}"] = partial(operator_samples, some, all_dtypes)
    return found


def operator_samples(operators, all_dtypes):
    """In the dtypes in which `make test` compiles them for this machine."""
    for operator in operators:
        dtypes = samples.chosen_dtypes(operator, all_dtypes)
        for number, call in enumerate(samples.calls(operator, dtypes if all_dtypes or operator.basic else dtypes[:1])):
            function, tensors = samples.of_tensors(operator, *call)
            yield _like_eager(f"{operator.name} {number}", function, tensors, samples.assert_close)


def _like_eager(name, function, tensors, compare):
    def flat(*inputs):
        return [each for each in leaves(function(*inputs)) if isinstance(each, Tensor)]

    arrays = [each.asnumpy().copy() for each in tensors]
    return Case(name, flat, arrays, lambda run: compare(run(*arrays), flat(*tensors)))


def _near(actual, expected, tolerance=1e-4):
    for got, want in zip(actual, map(np.asarray, expected), strict=True):
        assert got.shape == want.shape and np.linalg.norm(got - want) <= tolerance * np.linalg.norm(want)


def attention():
    def check(spelling, run):
        for rows, keys in ((70, 150), (1, 700)):
            arrays = normal(2, 4, rows, 32), normal(2, 2, keys, 32, seed=1), normal(2, 2, keys, 32, seed=2)
            _near(run(*arrays), [spelling.expected(*arrays)])

    types = "f32[2,4,T,32]", "f32[2,2,S,32]", "f32[2,2,S,32]"
    for name in ("plain", "tril_and_fill", "capped_window", "alibi"):
        yield Case(name, SPELLINGS[name].function, types, partial(check, SPELLINGS[name]))

    causal, arrays = SPELLINGS["tril_and_fill"], [normal(1, 2, 90, 32, seed=seed) for seed in range(4)]

    def check_gradients(run):
        assert_gradients(run(*arrays)[1:], causal.expected, arrays[:3], arrays[3], 1e-4)

    yield Case("gradient", with_gradients(causal.function), arrays, check_gradients)


def sorting():
    def check(x, run):
        order = np.argsort(x, kind="stable")
        values, found, largest, totals = run(x)
        assert_same(values, np.take_along_axis(x, order, -1))
        assert (found == order).all()
        assert_same(largest, np.sort(x)[:, :-6:-1])
        _near([totals], [np.cumsum(x, -1, np.float64)])

    for shape, dtype in (((40, 1000), np.float32), ((3, 20000), np.int32), ((500, 13), np.float64)):
        x = (normal(*shape) * 100).astype(dtype)
        yield Case(
            f"{x.dtype}{shape}", lambda x: (*ops.sort(x), ops.topk(x, 5)[0], x.cumsum(-1)), [x], partial(check, x)
        )


def narrow_weights():
    """Every CPU computes the same function, so this machine's Program says what to expect."""
    weight = Parameter(Tensor(normal(200, 256)))

    def product(x):
        return x @ weight.T

    def check(width, run):
        here = cellc.compile(product, "f32[N,256]", weights=width)
        for x in (normal(1, 256), normal(67, 256)):
            _near(run(x), [here(x)], 1e-5)
            _near(run(x), [x @ weight.asnumpy().T], 0.15 if width == "int4" else 0.02)

    for width in ("f16", "bf16", "int8", "int4"):
        yield Case(width, product, ["f32[N,256]"], partial(check, width), width)


def convolutions():
    """With their gradients: dense, strided, depthwise, and in small groups."""
    x = Tensor(normal(2, 32, 14, 14))
    for stride, groups in ((1, 1), (2, 1), (1, 32), (1, 8)):
        convolve = partial(ops.conv2d, stride=stride, pad_mode="same", groups=groups)
        weight = Tensor(normal(32, 32 // groups, 3, 3))
        seed = Tensor(normal(*convolve(x, weight).shape))
        yield _like_eager(f"stride {stride}, {groups} groups", with_gradients(convolve), [x, weight, seed], _near)


def language_model():
    """Its cache is the context's state."""
    sizes = {"hidden_size": 64, "intermediate_size": 96, "vocab_size": 100, "num_hidden_layers": 2}
    others = {"num_attention_heads": 4, "num_key_value_heads": 2, "rms_norm_eps": 1e-5, "rope_theta": 1e4}
    net = Llama(sizes | others | {"tie_word_embeddings": True}, capacity=64)
    for seed, parameter in enumerate(net.trainable_params()):
        parameter.set_data(Tensor(normal(*parameter.shape, seed=seed) * 0.2))

    def check(run):
        for start, tokens in ((0, range(3, 23)), (20, [7]), (21, [50, 2])):
            arrays = np.int32([tokens]), np.array(start, np.int32)
            _near(run(*arrays), [net(*map(ms.Tensor, arrays))])

    yield Case("Llama", net, ["i32[1,T]", "i32[]"], check)


def resnet():
    (x,), weights = data.make("resnet18")
    yield _like_eager("ResNet-18", cells.Resnet18(weights).set_train(False), [Tensor(x[:1])], _near)
