"""The rows that are written as ordinary scripts, from layers and an optimizer: their models, sizes and data.

`mindspore_scripts.py` and `torch_scripts.py` each have a class for every model, which takes the row's `sizes`.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
from data import STAGES

ADAM_RATE, ADAM_EPSILON = 3e-4, 1e-12  # the libraries add epsilon at different points, so it is too small to matter


class Row(NamedTuple):
    model: str
    sizes: tuple
    shape: tuple[int, ...]  # of the input
    optimizer: str | None = None  # without one, the row is inference
    tokens: int = 0  # the input is indices below this, or else floats
    classes: int = 10


RESNET14 = [(16, 1), (16, 1), (32, 2), (32, 1), (64, 2), (64, 1)]  # each block's channels and stride

RESNET = Row("ResNet", (RESNET14, 3, 10), (32, 3, 32, 32), "momentum")
TRANSFORMER = Row("Transformer", (1000, 256, 4, 2, 10), (8, 64), "adam", tokens=1000)
EAGER_INFERENCE = {
    "eager_cnn": Row("ResNet", (STAGES, 7, 1000), (1, 3, 224, 224)),
    "eager_transformer": Row("Transformer", (1000, 256, 4, 4, 10), (4, 128), tokens=1000),
}
EAGER_TRAINING = {
    "eager_mlp_step": Row("Mlp", (784, 128, 10), (32, 784), "adam"),
    "eager_lenet_step": Row("LeNet", (10,), (32, 1, 32, 32), "momentum"),
    "eager_resnet_step": RESNET,
    "eager_transformer_step": TRANSFORMER,
}
COMPILED_TRAINING = {
    "resnet_step": RESNET,
    "transformer_step": TRANSFORMER,
    "lstm_step": Row("Lstm", (1000, 128, 256, 10), (32, 32), "adam", tokens=1000),
    "embedding_step": Row("Bag", (100_000, 64, 10), (256, 20), "adam", tokens=100_000),
}
EAGER = EAGER_INFERENCE | EAGER_TRAINING
ROWS = EAGER | COMPILED_TRAINING


def inputs(row):
    rng = np.random.default_rng(0)
    x = rng.integers(0, row.tokens, row.shape, np.int32) if row.tokens else rng.standard_normal(row.shape, np.float32)
    return [x, rng.integers(0, row.classes, len(x), np.int32)] if row.optimizer else [x]


def weights(named_shapes):
    """First values for a model's parameters. Only the order among those of one shape and kind must be the same."""
    seen = Counter()
    for name, shape in named_shapes:
        is_scale = len(shape) == 1 and name.endswith(("gamma", "weight"))
        seen[shape, is_scale] += 1
        noise = np.random.default_rng([*shape, is_scale, seen[shape, is_scale]]).standard_normal(shape, np.float32)
        yield noise * shape[0] ** 0.5 / noise.size**0.5 if len(shape) > 1 else noise * 0.1 + is_scale
