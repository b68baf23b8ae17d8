"""The workloads as MindSpore Cells: cellc and MindSpore both run this file."""

from data import BOTTLENECKS, HEADS, INVERTED, MOMENTUM, RATE, STAGES, UNET, UPDATES_PER_ROW

from mindspore import Parameter, ParameterTuple, Tensor, nn, ops
from mindspore.ops import operations as P


class Base(nn.Cell):
    def __init__(self, weights, first=0):
        super().__init__()
        self.w = ParameterTuple([Parameter(Tensor(w), name=f"w{i}") for i, w in enumerate(weights, first)])
        self.mm, self.relu, self.norm = P.MatMul(), P.ReLU(), P.LayerNorm(-1, -1, 1e-5)


class Tiny(Base):
    def construct(self, a, b, c):
        return P.AddN()((a, b, c))


class Addn8(Base):
    def construct(self, *x):
        return P.AddN()(x)


class Broadcast(Base):
    def construct(self, a, b):
        return P.Select()(P.Greater()(a, b), P.Pow()(a, b), P.Minimum()(a, b) * P.Maximum()(a, b))


class Tile(Base):
    def construct(self, a, b):
        return P.Tile()(a, (b.shape[0] // a.shape[0],) * 3) * b + 1.0


class Scatter(Base):
    def construct(self, i, x):
        return P.ScatterNd()(i, x, (x.shape[0] // UPDATES_PER_ROW, x.shape[1]))


class Gelu(Base):
    def construct(self, x, b, r):
        t = x + b
        return 0.5 * t * (1.0 + P.Tanh()(0.7978845608 * (t + 0.044715 * t * t * t))) + r


class Softmax(Base):
    def construct(self, x, m):
        return P.Softmax()(x * 0.125 + m)


class Layernorm(Base):
    def construct(self, x, r, g, b):
        return self.norm(x + r, g, b)[0]


class Adam(Base):
    def construct(self, p, m, v, g):
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        return p - 0.001 * m / (P.Sqrt()(v) + 1e-8), m, v


class Mlp(Base):
    def construct(self, x):
        w = self.w
        return self.mm(self.relu(self.mm(self.relu(self.mm(x, w[0]) + w[1]), w[2]) + w[3]), w[4]) + w[5]


class Encoder(Base):
    def heads(self, x, w, b):
        return P.Transpose()((self.mm(x, w) + b).reshape(x.shape[0], HEADS[x.shape[1]], -1), (1, 0, 2))

    def construct(self, x):
        w = self.w
        q, k, v = self.heads(x, w[0], w[1]), self.heads(x, w[2], w[3]), self.heads(x, w[4], w[5])
        a = P.BatchMatMul()(P.Softmax()(P.BatchMatMul(transpose_b=True)(q, k) * 0.125), v)
        x = self.norm(x + self.mm(P.Transpose()(a, (1, 0, 2)).reshape(x.shape), w[6]) + w[7], w[12], w[13])[0]
        return self.norm(x + self.mm(P.GeLU()(self.mm(x, w[8]) + w[9]), w[10]) + w[11], w[14], w[15])[0]


class Cnn(Base):
    def __init__(self, weights):
        super().__init__(weights)
        self.first, self.second = (P.Conv2D(filters, 3, pad_mode="same") for filters in (16, 32))
        self.halve = P.MaxPool(2, 2)

    def construct(self, x):
        w = self.w
        x = self.halve(self.relu(self.second(self.halve(self.relu(self.first(x, w[0]))), w[1])))
        return self.mm(P.Flatten()(x), w[2]) + w[3]


def training_step(net):
    loss = nn.WithLossCell(net, nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean"))
    return nn.TrainOneStepCell(loss, nn.Momentum(net.trainable_params(), RATE, MOMENTUM))


class Layer(Base):
    """Of a transformer, on [batch, length, width]."""

    def __init__(self, weights, first):
        super().__init__(weights, first)
        self.gelu, self.heads = nn.GELU(False), HEADS[len(weights[0])]

    def dense(self, x, i):
        return ops.matmul(x, self.w[i]) + self.w[i + 1]

    def split(self, x, i):
        return self.dense(x, i).reshape(x.shape[0], x.shape[1], self.heads, -1).transpose(0, 2, 1, 3)

    def attention(self, x, mask=None):
        q, k, v = self.split(x, 0), self.split(x, 2), self.split(x, 4)
        scores = P.BatchMatMul(transpose_b=True)(q, k) * q.shape[-1] ** -0.5
        a = P.BatchMatMul()(P.Softmax()(scores if mask is None else scores + mask), v)
        return self.dense(a.transpose(0, 2, 1, 3).reshape(x.shape), 6)

    def feed_forward(self, x):
        return self.dense(self.gelu(self.dense(x, 8)), 10)


class NormFirst(Layer):
    def construct(self, x):
        x = x + self.attention(self.norm(x, self.w[12], self.w[13])[0])
        return x + self.feed_forward(self.norm(x, self.w[14], self.w[15])[0])


class NormLast(Layer):
    def construct(self, x, mask):
        x = self.norm(x + self.attention(x, mask), self.w[12], self.w[13])[0]
        return self.norm(x + self.feed_forward(x), self.w[14], self.w[15])[0]


class Causal(Layer):
    def __init__(self, weights):
        super().__init__(weights, 0)

    def construct(self, x):
        places = ops.arange(x.shape[1])
        hidden = ops.select(places[None] > places[:, None], Tensor(-1e9, x.dtype), Tensor(0, x.dtype))
        x = x + self.attention(self.norm(x, self.w[12], self.w[13])[0], hidden)
        return x + self.feed_forward(self.norm(x, self.w[14], self.w[15])[0])


class Vit(Base):
    def __init__(self, w):
        super().__init__(w[:8])
        self.patches = P.Conv2D(768, 32, stride=32)
        self.layers = nn.SequentialCell([NormFirst(w[i : i + 16], i) for i in range(8, len(w), 16)])

    def construct(self, x):
        w = self.w
        x = self.patches(x, w[0]).reshape(x.shape[0], 768, -1).transpose(0, 2, 1) + w[1]
        x = self.layers(ops.cat([P.Tile()(w[2], (x.shape[0], 1, 1)), x], 1) + w[3])
        return self.mm(self.norm(x[:, 0], w[4], w[5])[0], w[6]) + w[7]


class Minilm(Base):
    def __init__(self, w):
        super().__init__(w[:5])
        self.layers = nn.CellList([NormLast(w[i : i + 16], i) for i in range(5, len(w), 16)])

    def construct(self, tokens, mask):
        w = self.w
        x = self.norm(ops.gather(w[0], tokens, 0) + w[1][: tokens.shape[1]] + w[2][0], w[3], w[4])[0]
        hidden = (mask[:, None, None] - 1.0) * 1e9
        for layer in self.layers:
            x = layer(x, hidden)
        return (x * mask[:, :, None]).sum(1) / mask.sum(1)[:, None]


def unit(w, stride=1, *after, groups=None):
    """A convolution and its BatchNorm, whose weights are taken off the list."""
    kernel, gamma, beta, mean, var = (Tensor(w.pop(0)) for _ in range(5))
    cout, cin, k, _ = kernel.shape
    groups = groups or (cout if cin == 1 else 1)
    conv = nn.Conv2d(cin * groups, cout, k, stride, pad_mode="pad", padding=k // 2, group=groups, weight_init=kernel)
    norm = nn.BatchNorm2d(cout, 1e-5, gamma_init=gamma, beta_init=beta, moving_mean_init=mean, moving_var_init=var)
    return [conv, norm, *after]


class Residual(nn.Cell):
    def __init__(self, body, shortcut=()):
        super().__init__()
        self.body, self.shortcut = nn.SequentialCell(body), nn.SequentialCell(shortcut) if shortcut else None

    def construct(self, x):
        y = self.body(x)
        return y + (x if self.shortcut is None else self.shortcut(x))


class Classifier(Base):
    def __init__(self, w):
        super().__init__(w[-2:])
        self.body = nn.SequentialCell(self.layers(list(w)))

    def construct(self, x):
        return self.mm(P.ReduceMean()(self.body(x), (2, 3)), self.w[0]) + self.w[1]


def stem(w):
    return unit(w, 2, nn.ReLU(), nn.Pad(((0, 0), (0, 0), (1, 1), (1, 1))), nn.MaxPool2d(3, 2))


class Resnet18(Classifier):
    def layers(self, w):
        layers = stem(w)
        for _, stride in STAGES:
            layers += [Residual(unit(w, stride, nn.ReLU()) + unit(w), unit(w, stride) if stride > 1 else ()), nn.ReLU()]
        return layers


class Resnet50(Classifier):
    def layers(self, w):
        layers = stem(w)
        for channels, stride in BOTTLENECKS:
            widens = w[0].shape[1] != 4 * channels
            body = unit(w, 1, nn.ReLU()) + unit(w, stride, nn.ReLU()) + unit(w)
            layers += [Residual(body, unit(w, stride) if widens else ()), nn.ReLU()]
        return layers


class Mobilenet(Classifier):
    def layers(self, w):
        layers = unit(w, 2, nn.ReLU6())
        for channels, stride, times in INVERTED:
            keeps_shape = stride == 1 and w[0].shape[1] == channels
            body = (unit(w, 1, nn.ReLU6()) if times > 1 else []) + unit(w, stride, nn.ReLU6()) + unit(w)
            layers += [Residual(body)] if keeps_shape else body
        return layers + unit(w, 1, nn.ReLU6())


class Lstm(nn.Cell):
    def __init__(self, w):
        super().__init__()
        self.layers = nn.LSTM(w[0].shape[1], w[1].shape[1], len(w) // 4)
        own = {each.name.split(".")[-1]: each for each in self.layers.get_parameters()}
        for number, weight in enumerate(w):
            name = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")[number % 4]
            own[f"{name}_l{number // 4}"].set_data(Tensor(weight))

    def construct(self, x):
        return self.layers(x)[0]


class Level(nn.Cell):
    """Of a U-Net, with all the levels below it."""

    def __init__(self, w, below):
        super().__init__()
        self.down, self.lower = self.double(w), None
        if below:
            lower, kernel = Level(w, below - 1), Tensor(w.pop(0))
            enlarge = nn.Conv2dTranspose(kernel.shape[0], kernel.shape[1], 2, 2, weight_init=kernel)
            self.lower, self.up = nn.SequentialCell([nn.MaxPool2d(2, 2), lower, enlarge]), self.double(w)

    @staticmethod
    def double(w):
        return nn.SequentialCell(unit(w, 1, nn.ReLU()) + unit(w, 1, nn.ReLU()))

    def construct(self, x):
        x = self.down(x)
        return x if self.lower is None else self.up(ops.cat([x, self.lower(x)], 1))


class Unet(nn.SequentialCell):
    def __init__(self, w):
        super().__init__([Level(w := list(w), len(UNET) - 1), *unit(w)])


class Convnext(Base):
    def __init__(self, w):
        super().__init__(w)
        self.conv, self.gelu = P.Conv2D(len(w[0]), 7, pad_mode="pad", pad=3, group=len(w[0])), nn.GELU(False)

    def construct(self, x):
        w = self.w
        y = self.norm(self.conv(x, w[0]).transpose(0, 2, 3, 1) + w[1], w[2], w[3])[0]
        y = ops.matmul(self.gelu(ops.matmul(y, w[4]) + w[5]), w[6]) + w[7]
        return x + (y * w[8]).transpose(0, 3, 1, 2)


class Resnext(nn.SequentialCell):
    def __init__(self, w):
        body = unit(w := list(w), 1, nn.ReLU()) + unit(w, 1, nn.ReLU(), groups=32) + unit(w)
        super().__init__([Residual(body), nn.ReLU()])


class Sampling(Base):
    def construct(self, logits):
        shares, order = ops.sort(P.Softmax()(logits / 0.8), descending=True)
        return ops.cumsum(shares, -1), order
