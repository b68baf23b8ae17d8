"""Inputs of every workload, the same for every entrant."""

import numpy as np

KERNELS = ["tiny", "addn8", "broadcast", "tile", "scatter", "gelu", "softmax", "layernorm", "adam"]
MODELS = ["mlp", "encoder", "resnet18"]
TRAINING = ["mlp_step", "cnn_step"]  # cross-entropy, and SGD with momentum
RATE, MOMENTUM = 0.002, 0.9
HEADS, STAGES = 12, [(64, 1), (64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1)]

# For a GPU, the leading axes grow by these factors, so that no kernel's data fits in its cache.
GROWTH = {"tiny": 1, "tile": 32, "scatter": 8, "softmax": 32, "mlp": 64, "encoder": 8, "resnet18": 32}


def make(name, large=False):
    """Return (inputs, weights) as lists of arrays."""
    rng, g = np.random.default_rng(0), GROWTH.get(name, 16) if large else 1

    def n(*shape, scale=1.0):
        return (rng.standard_normal(shape) * scale).astype(np.float32)

    def u(*shape):
        return rng.uniform(0.5, 1.5, shape).astype(np.float32)

    def conv_bn(cout, cin, k):
        return [
            n(cout, cin, k, k, scale=(cin * k * k) ** -0.5),
            u(cout),
            n(cout, scale=0.1),
            n(cout, scale=0.1),
            u(cout),
        ]

    if name == "tiny":
        return [n(2, 3, 2) for _ in range(3)], []
    if name == "addn8":
        return [n(1024 * g, 1024) for _ in range(8)], []
    if name == "broadcast":
        return [u(48 * g, 1, 40, 1), u(1, 32, 1, 64)], []
    if name == "tile":
        return [n(8 * g, 64, 64), n(32 * g, 256, 256)], []
    if name == "scatter":
        return [rng.integers(0, 20000, (100000 * g, 1)).astype(np.int32), n(100000 * g, 64)], []
    if name == "gelu":
        return [n(2048 * g, 1024), n(1024), n(2048 * g, 1024)], []
    if name == "softmax":
        return [n(96 * g, 128, 128), n(128)], []
    if name == "layernorm":
        return [n(2048 * g, 768), n(2048 * g, 768), u(768), n(768)], []
    if name == "adam":
        return [n(g << 21), n(g << 21), u(g << 21), n(g << 21)], []
    if name == "mlp":
        layers = [(784, 512), (512, 512), (512, 10)]
        return [n(64 * g, 784)], [w for a, b in layers for w in (n(a, b, scale=a**-0.5), n(b))]
    if name == "mlp_step":
        (x,), weights = make("mlp", large)
        return [x[: 64 * g], rng.integers(0, 10, 64 * g).astype(np.int32)], weights
    if name == "cnn_step":
        weights = [n(16, 1, 3, 3, scale=0.3), n(32, 16, 3, 3, scale=0.08), n(32 * 49, 10, scale=0.02), n(10)]
        return [n(64 * g, 1, 28, 28), rng.integers(0, 10, 64 * g).astype(np.int32)], weights
    if name == "encoder":
        dense = [w for a, b in [(768, 768)] * 4 + [(768, 3072), (3072, 768)] for w in (n(a, b, scale=a**-0.5), n(b))]
        return [n(128 * g, 768)], [*dense, u(768), n(768), u(768), n(768)]
    weights, cin = conv_bn(64, 3, 7), 64
    for cout, stride in STAGES:
        weights += conv_bn(cout, cin, 3) + conv_bn(cout, cout, 3) + (conv_bn(cout, cin, 1) if stride > 1 else [])
        cin = cout
    return [n(g, 3, 224, 224)], [*weights, n(512, 1000, scale=0.04), n(1000)]
