"""The rows of `scripts.py`, as a PyTorch user writes them."""

import scripts
import torch
from data import MOMENTUM, RATE
from torch import nn


class Mlp(nn.Sequential):
    def __init__(self, features, width, classes):
        super().__init__(
            nn.Linear(features, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, classes)
        )


class LeNet(nn.Sequential):
    def __init__(self, classes):
        super().__init__(
            *(nn.Conv2d(1, 6, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Flatten(), nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, classes)),
        )


def conv_bn(cin, cout, window, stride):
    return [nn.Conv2d(cin, cout, window, stride, window // 2, bias=False), nn.BatchNorm2d(cout)]


class Block(nn.Module):
    def __init__(self, cin, cout, stride):
        super().__init__()
        self.body = nn.Sequential(*conv_bn(cin, cout, 3, stride), nn.ReLU(), *conv_bn(cout, cout, 3, 1))
        self.shortcut = nn.Sequential(*conv_bn(cin, cout, 1, stride)) if stride > 1 else nn.Identity()

    def forward(self, x):
        return torch.relu(self.body(x) + self.shortcut(x))


class ResNet(nn.Module):
    def __init__(self, blocks, stem, classes):
        super().__init__()
        width = blocks[0][0]
        if stem == 7:
            layers = [*conv_bn(3, width, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, ceil_mode=True)]
        else:
            layers = [*conv_bn(3, width, stem, 1), nn.ReLU()]
        for channels, stride in blocks:
            layers.append(Block(width, channels, stride))
            width = channels
        self.layers, self.head = nn.Sequential(*layers), nn.Linear(width, classes)

    def forward(self, x):
        return self.head(self.layers(x).mean((2, 3)))


class Transformer(nn.Module):
    def __init__(self, tokens, width, heads, depth, classes):
        super().__init__()
        self.embedding = nn.Embedding(tokens, width)
        self.layers = nn.Sequential(
            *(nn.TransformerEncoderLayer(width, heads, 4 * width, 0.0, batch_first=True) for _ in range(depth))
        )
        self.head = nn.Linear(width, classes)

    def forward(self, x):
        return self.head(self.layers(self.embedding(x)).mean(1))


class Lstm(nn.Module):
    def __init__(self, tokens, width, hidden, classes):
        super().__init__()
        self.embedding, self.lstm = nn.Embedding(tokens, width), nn.LSTM(width, hidden, batch_first=True)
        self.head = nn.Linear(hidden, classes)

    def forward(self, x):
        return self.head(self.lstm(self.embedding(x))[0].mean(1))


class Bag(nn.Module):
    def __init__(self, tokens, width, classes):
        super().__init__()
        self.embedding, self.head = nn.Embedding(tokens, width), nn.Linear(width, classes)

    def forward(self, x):
        return self.head(self.embedding(x).mean(1))


def build(row, wrap, distributed=None):
    """A function of the row's inputs. `wrap` may compile its parts, and `distributed` wraps the model."""
    torch.set_grad_enabled(row.optimizer is not None)
    net = globals()[row.model](*row.sizes).train(row.optimizer is not None)
    shapes = [(name, tuple(each.shape)) for name, each in net.named_parameters()]
    for each, value in zip(net.parameters(), scripts.weights(shapes), strict=True):
        each.data.copy_(torch.from_numpy(value))
    if row.optimizer is None:
        return wrap(net)
    if row.optimizer == "adam":
        optimizer = torch.optim.Adam(net.parameters(), scripts.ADAM_RATE, eps=scripts.ADAM_EPSILON)
    else:
        optimizer = torch.optim.SGD(net.parameters(), RATE, MOMENTUM)
    if distributed:
        net = distributed(net)
    forward = wrap(lambda x, labels: nn.functional.cross_entropy(net(x), labels.long()))
    update = wrap(lambda: optimizer.step())

    def step(x, labels):
        optimizer.zero_grad()
        (loss := forward(x, labels)).backward()
        update()
        return loss.detach()

    return step
