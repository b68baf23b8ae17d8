"""The workloads as MindSpore Cells: cellc and MindSpore both run this file."""

from data import HEADS, MOMENTUM, RATE, STAGES

from mindspore import Parameter, ParameterTuple, Tensor, nn
from mindspore.ops import operations as P


class Base(nn.Cell):
    def __init__(self, weights):
        super().__init__()
        self.w = ParameterTuple([Parameter(Tensor(w), name=f"w{i}") for i, w in enumerate(weights)])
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
        return P.Tile()(a, (4, 4, 4)) * b + 1.0


class Scatter(Base):
    def construct(self, i, x):
        return P.ScatterNd()(i, x, (20000, 64))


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
        return P.Transpose()((self.mm(x, w) + b).reshape(-1, HEADS, 64), (1, 0, 2))

    def construct(self, x):
        w = self.w
        q, k, v = self.heads(x, w[0], w[1]), self.heads(x, w[2], w[3]), self.heads(x, w[4], w[5])
        a = P.BatchMatMul()(P.Softmax()(P.BatchMatMul(transpose_b=True)(q, k) * 0.125), v)
        x = self.norm(x + self.mm(P.Transpose()(a, (1, 0, 2)).reshape(-1, 768), w[6]) + w[7], w[12], w[13])[0]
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


def unit(w, stride, pad):
    cout, cin, k, _ = w[0].shape
    conv = nn.Conv2d(cin, cout, k, stride, pad_mode="pad", padding=pad, weight_init=Tensor(w[0]))
    gamma, beta, mean, var = map(Tensor, w[1:5])
    return nn.SequentialCell(
        [conv, nn.BatchNorm2d(cout, 1e-5, gamma_init=gamma, beta_init=beta, moving_mean_init=mean, moving_var_init=var)]
    )


class Block(nn.Cell):
    def __init__(self, w, stride):
        super().__init__()
        self.a, self.b, self.relu = unit(w, stride, 1), unit(w[5:], 1, 1), P.ReLU()
        self.down = unit(w[10:], stride, 0) if stride > 1 else None

    def construct(self, x):
        y = self.b(self.relu(self.a(x)))
        if self.down is not None:
            x = self.down(x)
        return self.relu(x + y)


class Resnet18(Base):
    def __init__(self, w):
        super().__init__(w[-2:])
        layers, i = [unit(w, 2, 3), nn.ReLU(), nn.Pad(((0, 0), (0, 0), (1, 1), (1, 1))), nn.MaxPool2d(3, 2)], 5
        for _, stride in STAGES:
            layers.append(Block(w[i:], stride))
            i += 15 if stride > 1 else 10
        self.body = nn.SequentialCell(layers)

    def construct(self, x):
        return self.mm(P.ReduceMean()(self.body(x), (2, 3)), self.w[0]) + self.w[1]
