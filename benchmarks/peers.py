"""The workloads for PyTorch and JAX, over a namespace `o` of operations that each supplies; `w` holds the weights."""

from functools import partial
from types import SimpleNamespace

from data import BOTTLENECKS, HEADS, INVERTED, STAGES, TRAINING, UNET, UPDATES_PER_ROW


def build(o):
    def gelu_of(t):
        return 0.5 * t * (1.0 + o.tanh(0.7978845608 * (t + 0.044715 * t * t * t)))

    def adam(w, p, m, v, g):
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        return p - 0.001 * m / (o.sqrt(v) + 1e-8), m, v

    def mlp(w, x):
        return o.relu(o.relu(x @ w[0] + w[1]) @ w[2] + w[3]) @ w[4] + w[5]

    def attend(q, k, v, mask=None):
        scores = q @ o.permute(k, (0, 1, 3, 2)) * q.shape[-1] ** -0.5
        return o.softmax(scores if mask is None else scores + mask) @ v

    def attention(w, x, *mask, attend=attend):
        batch, length, width = x.shape
        split = (batch, length, HEADS[int(width)], -1)
        a = attend(*[o.permute((x @ w[i] + w[i + 1]).reshape(split), (0, 2, 1, 3)) for i in (0, 2, 4)], *mask)
        return o.permute(a, (0, 2, 1, 3)).reshape(x.shape) @ w[6] + w[7]

    def encoder(w, x):
        length, width = x.shape
        q, k, v = [
            o.permute((x @ w[i] + w[i + 1]).reshape(length, HEADS[int(width)], -1), (1, 0, 2)) for i in (0, 2, 4)
        ]
        a = o.softmax(q @ o.permute(k, (0, 2, 1)) * 0.125) @ v
        x = o.layernorm(x + o.permute(a, (1, 0, 2)).reshape(x.shape) @ w[6] + w[7], w[12], w[13])
        return o.layernorm(x + o.gelu(x @ w[8] + w[9]) @ w[10] + w[11], w[14], w[15])

    def vit(w, x):
        x = o.permute(o.conv(x, w[0], 32, 0).reshape(x.shape[0], 768, -1), (0, 2, 1)) + w[1]
        x = o.concat([o.tile(w[2], (x.shape[0], 1, 1)), x], 1) + w[3]
        for v in (w[i : i + 16] for i in range(8, len(w), 16)):
            x = x + attention(v, o.layernorm(x, v[12], v[13]))
            x = x + o.exact_gelu(o.layernorm(x, v[14], v[15]) @ v[8] + v[9]) @ v[10] + v[11]
        return o.layernorm(x[:, 0], w[4], w[5]) @ w[6] + w[7]

    def minilm(w, tokens, mask):
        x = o.layernorm(o.embed(tokens, w[0]) + w[1][: tokens.shape[1]] + w[2][0], w[3], w[4])
        hidden = (mask[:, None, None] - 1.0) * 1e9
        for v in (w[i : i + 16] for i in range(5, len(w), 16)):
            x = o.layernorm(x + attention(v, x, hidden), v[12], v[13])
            x = o.layernorm(x + o.exact_gelu(x @ v[8] + v[9]) @ v[10] + v[11], v[14], v[15])
        return (x * mask[:, :, None]).sum(1) / mask.sum(1)[:, None]

    def unit(w, x, stride=1):
        """A convolution and its BatchNorm, whose weights are taken off the list."""
        kernel, *norm = [w.pop(0) for _ in range(5)]
        return o.batchnorm(o.conv(x, kernel, stride, kernel.shape[2] // 2), *norm)

    def resnet18(w, x):
        x = o.maxpool(o.relu(unit(w := list(w), x, 2)))
        for _, stride in STAGES:
            y = unit(w, o.relu(unit(w, x, stride)))
            x = o.relu((unit(w, x, stride) if stride > 1 else x) + y)
        return x.mean((2, 3)) @ w[0] + w[1]

    def resnet50(w, x):
        x = o.maxpool(o.relu(unit(w := list(w), x, 2)))
        for _, stride in BOTTLENECKS:
            y = unit(w, o.relu(unit(w, o.relu(unit(w, x)), stride)))
            x = o.relu((x if x.shape == y.shape else unit(w, x, stride)) + y)
        return x.mean((2, 3)) @ w[0] + w[1]

    def mobilenet(w, x):
        x = o.relu6(unit(w := list(w), x, 2))
        for _, stride, times in INVERTED:
            y = unit(w, o.relu6(unit(w, o.relu6(unit(w, x)) if times > 1 else x, stride)))
            x = x + y if x.shape == y.shape else y
        return o.relu6(unit(w, x)).mean((2, 3)) @ w[0] + w[1]

    def causal(w, x):
        x = x + attention(w, o.layernorm(x, w[12], w[13]), attend=o.attend_causally)
        return x + o.exact_gelu(o.layernorm(x, w[14], w[15]) @ w[8] + w[9]) @ w[10] + w[11]

    def unet(w, x):
        def double(x):
            return o.relu(unit(w, o.relu(unit(w, x))))

        w, skips = list(w), []
        for _ in UNET[1:]:
            skips.append(double(x))
            x = o.halve(skips[-1])
        x = double(x)
        while skips:
            x = double(o.concat([skips.pop(), o.double_size(x, w.pop(0))], 1))
        return unit(w, x)

    def convnext(w, x):
        y = o.layernorm(o.permute(o.conv(x, w[0], 1, 3), (0, 2, 3, 1)) + w[1], w[2], w[3])
        return x + o.permute((o.exact_gelu(y @ w[4] + w[5]) @ w[6] + w[7]) * w[8], (0, 3, 1, 2))

    def resnext(w, x):
        y = o.relu(unit(w := list(w), x))
        return o.relu(x + unit(w, o.relu(unit(w, y))))

    def sampling(w, logits):
        shares, order = o.sort_descending(o.softmax(logits / 0.8))
        return shares.cumsum(-1), order

    def cnn(w, x):
        for kernel in w[:2]:
            x = o.halve(o.relu(o.conv(x, kernel, 1, 1)))
        return x.reshape(x.shape[0], -1) @ w[2] + w[3]

    return {
        "mlp_step": lambda w, x, y: o.cross_entropy(mlp(w, x), y),
        "cnn_step": lambda w, x, y: o.cross_entropy(cnn(w, x), y),
        "tiny": lambda w, a, b, c: a + b + c,
        "addn8": lambda w, *x: x[0] + x[1] + x[2] + x[3] + x[4] + x[5] + x[6] + x[7],
        "broadcast": lambda w, a, b: o.where(a > b, o.power(a, b), o.minimum(a, b) * o.maximum(a, b)),
        "tile": lambda w, a, b: o.tile(a, (b.shape[0] // a.shape[0],) * 3) * b + 1.0,
        "scatter": lambda w, i, x: o.scatter(i, x, x.shape[0] // UPDATES_PER_ROW),
        "gelu": lambda w, x, b, r: gelu_of(x + b) + r,
        "softmax": lambda w, x, m: o.softmax(x * 0.125 + m),
        "layernorm": lambda w, x, r, g, b: o.layernorm(x + r, g, b),
        **{each.__name__: each for each in (adam, mlp, encoder, resnet18, mobilenet, vit, resnet50, minilm)},
        **{each.__name__: each for each in (causal, unet, convnext, resnext, sampling)},
        "lstm": o.lstm,
    }


def torch_module(name, weights):
    import torch
    import torch.nn.functional as F

    def lstm(w, x):
        start = x.new_zeros(len(w) // 4, x.shape[1], w[1].shape[1])
        return torch.lstm(x, (start, start), w, True, len(w) // 4, 0.0, False, False, False)[0]

    fn = build(
        SimpleNamespace(
            tanh=torch.tanh,
            sqrt=torch.sqrt,
            relu=torch.relu,
            permute=torch.permute,
            where=torch.where,
            power=torch.pow,
            minimum=torch.minimum,
            maximum=torch.maximum,
            tile=torch.tile,
            softmax=lambda x: torch.softmax(x, -1),
            gelu=lambda x: F.gelu(x, approximate="tanh"),
            layernorm=lambda x, g, b: F.layer_norm(x, g.shape, g, b),
            scatter=lambda i, x, n: x.new_zeros(n, x.shape[1]).index_add(0, i[:, 0].long(), x),
            conv=lambda x, w, s, p: F.conv2d(x, w, None, s, p, groups=int(x.shape[1]) // int(w.shape[1])),
            relu6=F.relu6,
            exact_gelu=F.gelu,
            concat=torch.cat,
            embed=F.embedding,
            halve=lambda x: F.max_pool2d(x, 2),
            cross_entropy=lambda x, y: F.cross_entropy(x, y.long()),
            maxpool=lambda x: F.max_pool2d(x, 3, 2, 1),
            batchnorm=lambda x, g, b, m, v: F.batch_norm(x, m, v, g, b),
            attend_causally=partial(F.scaled_dot_product_attention, is_causal=True),
            double_size=partial(F.conv_transpose2d, stride=2),
            sort_descending=lambda x: tuple(torch.sort(x, descending=True)),
            lstm=lstm,
        )
    )[name]

    trains = name in TRAINING

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.w = torch.nn.ParameterList([torch.nn.Parameter(torch.from_numpy(w), trains) for w in weights])

        def forward(self, *x):
            return fn(list(self.w), *x)

    torch.set_grad_enabled(trains)
    return Net().eval()
