"""Inputs of every workload, the same for every entrant."""

import itertools

import numpy as np

KERNELS = ["tiny", "addn8", "broadcast", "tile", "scatter", "gelu", "softmax", "layernorm", "adam"]
MODELS = ["mlp", "encoder", "resnet18"]
LARGER_MODELS = ["mobilenet", "vit", "resnet50", "minilm"]
OTHER_KINDS = ["causal", "lstm", "unet", "convnext", "resnext", "sampling"]
TRAINING = ["mlp_step", "cnn_step"]  # cross-entropy, and SGD with momentum
RATE, MOMENTUM = 0.002, 0.9
UPDATES_PER_ROW = 5  # of the scatter
HEADS = {768: 12, 767: 13, 384: 12, 256: 4}  # by a transformer's width
UNET = [32, 64, 128, 256]  # the channels of each level

# Each block's channels and stride, and for MobileNetV2 how many times it widens its input.
STAGES = [(64, 1), (64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1)]
BOTTLENECKS = [
    (c, 1 if n else s) for c, s, count in [(64, 1, 3), (128, 2, 4), (256, 2, 6), (512, 2, 3)] for n in range(count)
]
INVERTED = [(16, 1, 1)] + [
    (c, 1 if n else s, 6)
    for c, s, count in [(24, 2, 2), (32, 2, 3), (64, 2, 4), (96, 1, 3), (160, 2, 3), (320, 1, 1)]
    for n in range(count)
]

# For a GPU, the leading axes grow by these factors, so that no kernel's data fits in its cache.
GROWTH = {"tiny": 1, "tile": 32, "scatter": 8, "softmax": 32, "mlp": 64, "encoder": 8, "resnet18": 32, "resnet50": 4}


def make(name, sizes="given"):
    """Return (inputs, weights) as lists of arrays. With `sizes` "odd", each even size is one less; or "large"."""
    rng, g = np.random.default_rng(0), GROWTH.get(name, 16) if sizes == "large" else 1

    def o(*shape):
        return tuple(size - (sizes == "odd" and size % 2 == 0) for size in shape)

    def n(*shape, scale=1.0):
        return (rng.standard_normal(o(*shape)) * scale).astype(np.float32)

    def u(*shape):
        return rng.uniform(0.5, 1.5, o(*shape)).astype(np.float32)

    def labels(count, classes):
        return rng.integers(0, *o(classes), o(count)).astype(np.int32)

    def dense(*sizes):
        return [w for a, b in sizes for w in (n(a, b, scale=a**-0.5), n(b))]

    def layer(d=768):
        return [*dense(*[(d, d)] * 4, (d, 4 * d), (4 * d, d)), u(d), n(d), u(d), n(d)]

    def conv_bn(cout, cin, k):
        return [
            n(cout, cin, k, k, scale=(cin * k * k) ** -0.5),
            u(cout),
            n(cout, scale=0.1),
            n(cout, scale=0.1),
            u(cout),
        ]

    match name:
        case "tiny":
            return [n(*((3, 3, 3) if sizes == "odd" else (2, 3, 2))) for _ in range(3)], []
        case "addn8":
            return [n(1024 * g, 1024) for _ in range(8)], []
        case "broadcast":
            return [u(48 * g, 1, 40, 1), u(1, 32, 1, 64)], []
        case "tile":
            return [a := n(8 * g, 64, 64), n(*np.multiply(a.shape, 5 if sizes == "odd" else 4))], []
        case "scatter":
            x = n(100000 * g, 64)
            return [labels(len(x), len(x) // UPDATES_PER_ROW)[:, None], x], []
        case "gelu":
            return [n(2048 * g, 1024), n(1024), n(2048 * g, 1024)], []
        case "softmax":
            return [n(96 * g, 128, 128), n(128)], []
        case "layernorm":
            return [n(2048 * g, 768), n(2048 * g, 768), u(768), n(768)], []
        case "adam":
            return [n(g << 21), n(g << 21), u(g << 21), n(g << 21)], []
        case "mlp":
            return [n(64 * g, 784)], dense((784, 512), (512, 512), (512, 10))
        case "mlp_step":
            inputs, weights = make("mlp", sizes)
            return [*inputs, labels(len(inputs[0]), 10)], weights
        case "cnn_step":
            weights = [n(16, 1, 3, 3, scale=0.3), n(32, 16, 3, 3, scale=0.08), n(32 * 49, 10, scale=0.02), n(10)]
            return [n(64 * g, 1, 28, 28), labels(64 * g, 10)], weights
        case "encoder":
            return [n(128 * g, 768)], layer()
        case "resnet18":
            weights, cin = conv_bn(64, 3, 7), 64
            for c, stride in STAGES:
                weights += conv_bn(c, cin, 3) + conv_bn(c, c, 3) + (conv_bn(c, cin, 1) if stride > 1 else [])
                cin = c
            return [n(g, 3, 224, 224)], weights + dense((512, 1000))
        case "resnet50":
            weights, cin = conv_bn(64, 3, 7), 64
            for c, _ in BOTTLENECKS:
                weights += conv_bn(c, cin, 1) + conv_bn(c, c, 3) + conv_bn(4 * c, c, 1)
                weights += conv_bn(4 * c, cin, 1) if cin != 4 * c else []
                cin = 4 * c
            return [n(8 * g, 3, 224, 224)], weights + dense((2048, 1000))
        case "mobilenet":
            weights, cin = conv_bn(32, 3, 3), 32
            for c, _, times in INVERTED:
                weights += conv_bn(times * cin, cin, 1) if times > 1 else []
                weights += conv_bn(times * cin, 1, 3) + conv_bn(c, times * cin, 1)
                cin = c
            return [n(g, 3, 224, 224)], weights + conv_bn(1280, 320, 1) + dense((1280, 1000))
        case "vit":
            head = [
                n(768, 3, 32, 32, scale=0.02),
                n(768),
                n(1, 1, 768),
                n(50, 768),
                u(768),
                n(768),
                *dense((768, 1000)),
            ]
            return [n(g, 3, 224, 224)], head + [w for _ in range(12) for w in layer()]
        case "minilm":
            mask = np.arange(64) < rng.integers(32, 65, (4 * g, 1))
            return [rng.integers(1000, 30000, mask.shape).astype(np.int32), mask.astype(np.float32)], minilm_weights()
        case "causal":
            return [n(g, 4096, 256)], layer(256)
        case "lstm":
            shapes = [(1024, 256), (1024, 256), (1024,), (1024,)] * 2
            return [n(64, 16 * g, 256)], [n(*shape, scale=0.05) for shape in shapes]
        case "unet":
            weights = []
            for cin, c in itertools.pairwise([3, *UNET]):
                weights += conv_bn(c, cin, 3) + conv_bn(c, c, 3)
            for cin, c in itertools.pairwise(UNET[::-1]):
                weights += [n(cin, c, 2, 2, scale=cin**-0.5), *conv_bn(c, 2 * c, 3), *conv_bn(c, c, 3)]
            return [n(g, 3, 128, 128)], weights + conv_bn(2, UNET[0], 1)
        case "convnext":
            weights = [n(96, 1, 7, 7, scale=0.15), n(96), u(96), n(96), *dense((96, 384), (384, 96)), u(96)]
            return [n(4 * g, 96, 56, 56)], weights
        case "resnext":
            return [n(4 * g, 256, 56, 56)], conv_bn(128, 256, 1) + conv_bn(128, 4, 3) + conv_bn(256, 128, 1)
        case "sampling":
            return [n(g, 50000, scale=3)], []
    raise SystemExit(f"There is no workload named {name}")


def minilm_weights():
    """Those of all-MiniLM-L6-v2, from Hugging Face: the embeddings', then each layer's in the encoder's order."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    stored = load_file(hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors"))
    tables = [stored[f"embeddings.{kind}_embeddings.weight"] for kind in ("word", "position", "token_type")]
    parts = [f"attention.self.{each}" for each in ("query", "key", "value")]
    parts += ["attention.output.dense", "intermediate.dense", "output.dense"]
    parts += ["attention.output.LayerNorm", "output.LayerNorm"]
    owners = ["embeddings.LayerNorm", *(f"encoder.layer.{number}.{part}" for number in range(6) for part in parts)]
    return tables + [stored[f"{owner}.{kind}"].T.copy() for owner in owners for kind in ("weight", "bias")]
