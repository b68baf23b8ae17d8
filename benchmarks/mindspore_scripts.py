"""The rows of `scripts.py`, as a MindSpore user writes them: cellc and MindSpore both run this file."""

import scripts
from data import MOMENTUM, RATE

import mindspore as ms
from mindspore import nn


class Mlp(nn.Cell):
    def __init__(self, features, width, classes):
        super().__init__()
        self.layers = nn.SequentialCell(
            nn.Dense(features, width), nn.ReLU(), nn.Dense(width, width), nn.ReLU(), nn.Dense(width, classes)
        )

    def construct(self, x):
        return self.layers(x)


class LeNet(nn.Cell):
    def __init__(self, classes):
        super().__init__()
        self.conv1 = nn.Conv2d(1, 6, 5, pad_mode="valid", has_bias=True)
        self.conv2 = nn.Conv2d(6, 16, 5, pad_mode="valid", has_bias=True)
        self.fc1, self.fc2, self.fc3 = nn.Dense(400, 120), nn.Dense(120, 84), nn.Dense(84, classes)
        self.relu, self.pool, self.flatten = nn.ReLU(), nn.MaxPool2d(2, 2), nn.Flatten()

    def construct(self, x):
        x = self.pool(self.relu(self.conv1(x)))
        x = self.flatten(self.pool(self.relu(self.conv2(x))))
        return self.fc3(self.relu(self.fc2(self.relu(self.fc1(x)))))


def conv_bn(cin, cout, window, stride):
    return [nn.Conv2d(cin, cout, window, stride, pad_mode="pad", padding=window // 2), nn.BatchNorm2d(cout)]


class Block(nn.Cell):
    def __init__(self, cin, cout, stride):
        super().__init__()
        self.body = nn.SequentialCell(*conv_bn(cin, cout, 3, stride), nn.ReLU(), *conv_bn(cout, cout, 3, 1))
        self.shortcut = nn.SequentialCell(conv_bn(cin, cout, 1, stride)) if stride > 1 else None
        self.relu = nn.ReLU()

    def construct(self, x):
        return self.relu(self.body(x) + (x if self.shortcut is None else self.shortcut(x)))


class ResNet(nn.Cell):
    def __init__(self, blocks, stem, classes):
        super().__init__()
        width = blocks[0][0]
        if stem == 7:
            layers = [*conv_bn(3, width, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, pad_mode="same")]
        else:
            layers = [*conv_bn(3, width, stem, 1), nn.ReLU()]
        for channels, stride in blocks:
            layers.append(Block(width, channels, stride))
            width = channels
        self.layers, self.head = nn.SequentialCell(layers), nn.Dense(width, classes)

    def construct(self, x):
        return self.head(self.layers(x).mean((2, 3)))


class Transformer(nn.Cell):
    def __init__(self, tokens, width, heads, depth, classes):
        super().__init__()
        self.embedding = nn.Embedding(tokens, width)
        self.layers = nn.SequentialCell(
            [nn.TransformerEncoderLayer(width, heads, 4 * width, 0.0, batch_first=True) for _ in range(depth)]
        )
        self.head = nn.Dense(width, classes)

    def construct(self, x):
        return self.head(self.layers(self.embedding(x)).mean(1))


class Lstm(nn.Cell):
    def __init__(self, tokens, width, hidden, classes):
        super().__init__()
        self.embedding, self.lstm = nn.Embedding(tokens, width), nn.LSTM(width, hidden, batch_first=True)
        self.head = nn.Dense(hidden, classes)

    def construct(self, x):
        return self.head(self.lstm(self.embedding(x))[0].mean(1))


class Bag(nn.Cell):
    def __init__(self, tokens, width, classes):
        super().__init__()
        self.embedding, self.head = nn.Embedding(tokens, width), nn.Dense(width, classes)

    def construct(self, x):
        return self.head(self.embedding(x).mean(1))


def build(row, compiled, reducer_for=None):
    """A function of the row's inputs, and all the Parameters that it may update.

    `reducer_for` takes those that are trained, and gives what their gradients go through.
    """
    ms.set_context(mode=ms.GRAPH_MODE if compiled else ms.PYNATIVE_MODE, device_target="CPU")
    net = globals()[row.model](*row.sizes).set_train(row.optimizer is not None)
    trained = net.trainable_params()
    for each, value in zip(trained, scripts.weights((each.name, each.shape) for each in trained), strict=True):
        each.set_data(ms.Tensor(value))
    if row.optimizer is None:
        return net, []
    if row.optimizer == "adam":
        optimizer = nn.Adam(trained, scripts.ADAM_RATE, eps=scripts.ADAM_EPSILON)
    else:
        optimizer = nn.Momentum(trained, RATE, MOMENTUM)
    cross_entropy = nn.CrossEntropyLoss()

    def forward(x, labels):
        return cross_entropy(net(x), labels)

    gradient = ms.value_and_grad(forward, None, optimizer.parameters)

    reducer = reducer_for and reducer_for(optimizer.parameters)

    def step(x, labels):
        loss, gradients = gradient(x, labels)
        optimizer(reducer(gradients) if reducer else gradients)
        return loss

    return ms.jit(step) if compiled else step, [*net.get_parameters(), *optimizer.get_parameters()]
