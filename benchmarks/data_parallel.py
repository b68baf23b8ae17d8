"""Times a training step on one rank and on several, beside PyTorch's DistributedDataParallel on Gloo.

Every rank has one thread and a whole batch of its own, so perfect scaling leaves the time as it is. All ranks are on
this machine, and Gloo uses the loopback interface. The entrants take turns, and a cell is the median of its turns.
Their losses must agree after a few steps, which they do only if the gradients were averaged.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import numpy as np
import scripts
from data import STAGES
from scripts import Row

ROWS = {
    "mlp": Row("Mlp", (784, 1024, 10), (128, 784), "momentum"),
    "resnet14": scripts.RESNET,
    "resnet18": Row("ResNet", (STAGES, 7, 10), (8, 3, 128, 128), "momentum"),
    "transformer": scripts.TRANSFORMER,
}
ENTRANTS = ["graph", "pynative", "torch"]
CHECKED_STEPS = 3


def cellc_ranks(entrant, ranks, scratch):
    """Returns this process's rank, and a function that makes a row's step and counts the bytes of its gradients."""
    import mindspore_scripts

    import mindspore as ms
    from mindspore.communication import get_rank, init

    init()
    if ranks > 1:
        ms.set_auto_parallel_context(parallel_mode=ms.ParallelMode.DATA_PARALLEL, gradients_mean=True)

    def build(row, arrays):
        sizes = []

        def reducer_for(parameters):
            sizes.extend(each.nbytes for each in parameters)
            return ms.nn.DistributedGradReducer(parameters) if ranks > 1 else ms.nn.Identity()

        step, tensors = mindspore_scripts.build(row, entrant == "graph", reducer_for)[0], [*map(ms.Tensor, arrays)]
        return lambda: float(step(*tensors)), sum(sizes)

    return get_rank(), build


def torch_ranks(entrant, ranks, scratch):
    import torch
    import torch_scripts

    torch.set_num_threads(1)
    rank = int(os.environ.get("PMI_RANK") or os.environ["OMPI_COMM_WORLD_RANK"])
    torch.distributed.init_process_group("gloo", f"file://{scratch}/store", rank=rank, world_size=ranks)

    def distributed(net):  # with the options that spare it a copy and a broadcast
        return torch.nn.parallel.DistributedDataParallel(net, forward_sync_buffers=False, gradient_as_bucket_view=True)

    def build(row, arrays):
        step = torch_scripts.build(row, lambda part: part, distributed if ranks > 1 else None)
        tensors = [*map(torch.from_numpy, arrays)]
        return lambda: float(step(*tensors)), None

    return rank, build


def work(options):
    """What one rank does. All take the same number of steps."""
    rank, build = (torch_ranks if options.work == "torch" else cellc_ranks)(
        options.work, options.ranks, options.scratch
    )
    found = {}
    for name in options.rows:
        x, labels = scripts.inputs(ROWS[name])
        step, size = build(ROWS[name], [x, np.roll(labels, rank)])
        losses, times = [step() for _ in range(CHECKED_STEPS)], []
        for _ in range(options.warm_up + options.steps):
            start = time.perf_counter()
            step()
            times.append(time.perf_counter() - start)
        found[name] = {"seconds": median(times[options.warm_up :]), "loss": losses[-1], "bytes": size}
    if rank == 0:
        Path(options.scratch, "found.json").write_text(json.dumps(found))


def launch(entrant, ranks, options):
    env = os.environ | dict.fromkeys(["CELLC_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
    env["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
    python = options.peers if entrant == "torch" else sys.executable
    with tempfile.TemporaryDirectory() as scratch:
        command = [Path(sys.executable).with_name("mpiexec"), "-n", ranks, python, __file__, *options.rows]
        command += ["--work", entrant, "--ranks", ranks, "--scratch", scratch]
        command += ["--steps", options.steps, "--warm-up", options.warm_up]
        subprocess.run([*map(str, command)], env=env, check=True)
        return json.loads(Path(scratch, "found.json").read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", default=[*ROWS], help=f"some of {', '.join(ROWS)}")
    parser.add_argument("--peers", default=sys.executable, help="a Python that has PyTorch")
    parser.add_argument("--ranks", type=int, default=2, help="at most the number of cores")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--warm-up", type=int, default=10, help="steps, in which PYNATIVE_MODE compiles what is hot")
    parser.add_argument("--without", nargs="+", default=[], choices=ENTRANTS[:2])
    parser.add_argument("--work", help=argparse.SUPPRESS)
    parser.add_argument("--scratch", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        return work(options)

    entrants, turns = [each for each in ENTRANTS if each not in options.without], defaultdict(list)
    for _ in range(options.rounds):
        for ranks in (1, options.ranks):
            for entrant in entrants:
                for name, found in launch(entrant, ranks, options).items():
                    turns[name, entrant, ranks].append(found)

    print(f"| Model | MB reduced | Entrant | 1 rank, ms | {options.ranks} ranks, ms | Throughput | Against PyTorch |")
    print("|---|---:|---|---:|---:|---:|---:|")
    for name in options.rows:
        times = {key[1:]: median(each["seconds"] for each in found) for key, found in turns.items() if key[0] == name}
        size, expected = turns[name, entrants[0], 1][0]["bytes"], turns[name, "torch", options.ranks][0]["loss"]
        for entrant in entrants:
            if not np.isclose(loss := turns[name, entrant, options.ranks][0]["loss"], expected, rtol=2e-3):
                raise SystemExit(f"On {name}, {entrant} has the loss {loss}, but PyTorch has {expected}.")
            one, many = times[entrant, 1], times[entrant, options.ranks]
            cells = [name, f"{size / 1e6:.1f}", entrant, f"{one * 1e3:.1f}", f"{many * 1e3:.1f}"]
            cells += [f"{options.ranks * one / many:.2f}x", f"{times['torch', options.ranks] / many:.2f}x"]
            print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
