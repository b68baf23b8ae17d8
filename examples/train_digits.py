"""Trains a small convolutional network on scikit-learn's handwritten digits.

    pip install ".[examples]"
    python examples/train_digits.py

NumPy draws the first weights and the batches, so MindSpore itself gives the same first losses from this script.
"""

import numpy as np
from sklearn.datasets import load_digits
from tqdm import trange

import mindspore as ms
from mindspore import Tensor, nn

EPOCHS, BATCH = 12, 32


def network(rng):
    net = nn.SequentialCell(
        *(nn.Conv2d(1, 16, 3), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2, 2)),
        *(nn.Flatten(), nn.Dense(32 * 4 * 4, 10, bias_init="zeros")),
    )
    for parameter in net.trainable_params():
        if parameter.name.endswith("weight"):
            spread = np.prod(parameter.shape[1:]) ** -0.5
            parameter.set_data(Tensor(rng.normal(0, spread, parameter.shape), ms.float32))
    return net


def main():
    ms.set_context(mode=ms.GRAPH_MODE)
    rng, digits = np.random.default_rng(0), load_digits()
    images, labels = np.float32(digits.images[:, None] / 16), np.int32(digits.target)
    test, training = np.split(rng.permutation(len(images)), [357])
    steps = len(training) // BATCH

    net = network(rng)
    optimizer = nn.Adam(net.trainable_params(), nn.cosine_decay_lr(1e-4, 5e-3, EPOCHS * steps, 1, EPOCHS * steps))
    step = nn.TrainOneStepCell(nn.WithLossCell(net, nn.CrossEntropyLoss()), optimizer).set_train()
    losses = []
    for _ in (progress := trange(EPOCHS, desc="Training", unit="epoch", disable=None)):
        for batch in rng.permutation(training)[: steps * BATCH].reshape(steps, BATCH):
            losses.append(float(step(Tensor(images[batch]), Tensor(labels[batch]))))
        progress.set_postfix(loss=f"{np.mean(losses[-steps:]):.4f}")

    guesses = net.set_train(False)(Tensor(images[test])).asnumpy().argmax(1)
    print("First losses:", " ".join(f"{loss:.4f}" for loss in losses[:6]))
    print(f"Test accuracy: {np.mean(guesses == labels[test]):.1%} of {len(test)} images")


if __name__ == "__main__":
    main()
