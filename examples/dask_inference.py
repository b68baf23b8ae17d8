"""Batch inference over Dask workers: a Program is compiled once, here, and sent to each of them.

    pip install ".[examples]"
    python examples/dask_inference.py                                   # a demonstration on a local cluster
    python examples/dask_inference.py model.cellc x.npy -o y.npy --scheduler tcp://HOST:8786

The workers need cellc, and neither the model's source nor a shared disk. For a cluster of mixed CPUs, compile with
`--arch x86-64-v3`: a worker that cannot run the program's code compiles it again.
"""

import argparse
import contextlib

import numpy as np
from distributed import Client, LocalCluster

import cellc


def predict(program, rows):
    """The last batch may be short, so it is filled up and the extra results are dropped."""
    (batch,) = program.inputs.values()
    filled = np.pad(rows, [(0, batch.shape[0] - len(rows))] + [(0, 0)] * (rows.ndim - 1))
    return program(filled)[: len(rows)]


def predict_all(client, program, rows):
    (batch,) = program.inputs.values()
    (sent,) = client.scatter([program], hash=False)
    parts = client.scatter(
        [rows[start : start + batch.shape[0]] for start in range(0, len(rows), batch.shape[0])], hash=False
    )
    return np.concatenate(client.gather([client.submit(predict, sent, part, pure=False) for part in parts]))


def demonstration():
    net = cellc.nn.SequentialCell(
        cellc.nn.Dense(64, 256, activation="relu"), cellc.nn.Dense(256, 10), cellc.nn.Softmax()
    )
    return cellc.compile(net, "f32[128,64]"), np.random.default_rng(0).standard_normal((1000, 64), np.float32)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program", nargs="?", help="a .cellc file with one input and one result, batch first")
    parser.add_argument("rows", nargs="?", help="a .npy file with any number of rows")
    parser.add_argument("-o", "--output", help="a .npy file for the results")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="default: two workers on this machine")
    args = parser.parse_args()
    if args.program and not args.rows:
        parser.error("a program needs rows to run on")
    program, rows = (cellc.load(args.program), np.load(args.rows)) if args.program else demonstration()

    with contextlib.ExitStack() as stack:
        # A Program uses all of a machine's cores by itself, so a real cluster wants one thread for each worker.
        local = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        client = stack.enter_context(Client(args.scheduler or stack.enter_context(LocalCluster(**local))))
        results = predict_all(client, program, rows)
        print(f"{len(rows)} rows on {len(client.nthreads())} workers gave {results.dtype}{list(results.shape)}.")
    if args.output:
        np.save(args.output, results)


if __name__ == "__main__":
    main()
