"""The workloads for PyTorch and JAX, over a namespace `o` of operations that each supplies; `w` holds the weights."""

from data import HEADS, STAGES


def build(o):
    def gelu_of(t):
        return 0.5 * t * (1.0 + o.tanh(0.7978845608 * (t + 0.044715 * t * t * t)))

    def adam(w, p, m, v, g):
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        return p - 0.001 * m / (o.sqrt(v) + 1e-8), m, v

    def mlp(w, x):
        return o.relu(o.relu(x @ w[0] + w[1]) @ w[2] + w[3]) @ w[4] + w[5]

    def encoder(w, x):
        q, k, v = [o.permute((x @ w[i] + w[i + 1]).reshape(-1, HEADS, 64), (1, 0, 2)) for i in (0, 2, 4)]
        a = o.softmax(q @ o.permute(k, (0, 2, 1)) * 0.125) @ v
        x = o.layernorm(x + o.permute(a, (1, 0, 2)).reshape(-1, 768) @ w[6] + w[7], w[12], w[13])
        return o.layernorm(x + o.gelu(x @ w[8] + w[9]) @ w[10] + w[11], w[14], w[15])

    def resnet18(w, x):
        def unit(x, i, stride, pad):
            return o.batchnorm(o.conv(x, w[i], stride, pad), *w[i + 1 : i + 5])

        x, i = o.maxpool(o.relu(unit(x, 0, 2, 3))), 5
        for _, stride in STAGES:
            y = unit(o.relu(unit(x, i, stride, 1)), i + 5, 1, 1)
            x, i = (unit(x, i + 10, stride, 0), i + 15) if stride > 1 else (x, i + 10)
            x = o.relu(x + y)
        return x.mean((2, 3)) @ w[i] + w[i + 1]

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
        "tile": lambda w, a, b: o.tile(a, (4, 4, 4)) * b + 1.0,
        "scatter": lambda w, i, x: o.scatter(i, x, 20000),
        "gelu": lambda w, x, b, r: gelu_of(x + b) + r,
        "softmax": lambda w, x, m: o.softmax(x * 0.125 + m),
        "layernorm": lambda w, x, r, g, b: o.layernorm(x + r, g, b),
        "adam": adam,
        "mlp": mlp,
        "encoder": encoder,
        "resnet18": resnet18,
    }
