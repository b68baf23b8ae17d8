"""Trains a classifier of handwritten digits on several processes, each with a share of every batch.

    pip install ".[examples,mpi]"
    mpiexec -n 2 python examples/train_distributed.py

It also runs alone, without mpiexec.
"""

import numpy as np
from sklearn.datasets import load_digits

import mindspore as ms
from mindspore import dataset, nn
from mindspore.communication import get_group_size, get_rank, init

EPOCHS, BATCH, TESTED = 10, 48, 357


def main():
    init()
    rank, size = get_rank(), get_group_size()
    ms.set_context(mode=ms.GRAPH_MODE)
    ms.set_auto_parallel_context(parallel_mode=ms.ParallelMode.DATA_PARALLEL, gradients_mean=True)
    ms.set_seed(0)

    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.data))
    images, labels = np.float32(digits.data[order] / 16), np.int32(digits.target[order])
    rows = dataset.NumpySlicesDataset((images[TESTED:], labels[TESTED:]), shuffle=False, num_shards=size, shard_id=rank)

    net = nn.SequentialCell(nn.Dense(64, 128), nn.ReLU(), nn.Dense(128, 10))
    model = ms.Model(net, nn.CrossEntropyLoss(), nn.Adam(net.trainable_params(), 5e-3), {"accuracy"})
    model.train(EPOCHS, rows.batch(BATCH // size))
    if rank == 0:
        accuracy = model.eval([(images[:TESTED], labels[:TESTED])])["accuracy"]
        print(f"Ranks: {size}. Test accuracy: {accuracy:.1%} of {TESTED} images")


if __name__ == "__main__":
    main()
