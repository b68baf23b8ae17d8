"""Race cellc against its peers on the same work, and check every result against PyTorch's.

`make bench` builds the three environments and runs this.
Each entrant has its own process, with its default threads. On each row they take turns, while the others are stopped,
because a shared machine's speed drifts; a cell is the median of its turns. A first call starts from empty caches, and
cellc's is timed again in a new process, from a warm one. ONNX Runtime and OpenVINO compile before their first call, and
OpenVINO reuses its output buffers. On a GPU, data stays on the device, nobody uses TF32, and each kernel is also
compared with a copy of as many bytes.

Name rows, or groups of them, to run only those: `--only torch --rounds 3 resnet_step` takes a few seconds once
`--cache` has the kernels.
"""

import argparse
import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean, median

import data
import limits
import numpy as np
import scripts

PEERS = ["torch", "inductor", "xla", "ort", "openvino"]
GPU_PEERS = PEERS[:3]
GROUPS = {
    "kernels": data.KERNELS,
    "models": data.MODELS,
    "larger models": data.LARGER_MODELS,
    "other kinds": data.OTHER_KINDS,
    "training": data.TRAINING,
    "eager inference": list(scripts.EAGER_INFERENCE),
    "eager training": list(scripts.EAGER_TRAINING),
    "eager": list(scripts.EAGER),
    "compiled training": list(scripts.COMPILED_TRAINING),
}


class Entrant:
    """A process of `entrant.py`. One that has died is replaced for the next workload."""

    def __init__(self, name, python, scratch, options):
        script, python = Path(__file__).resolve().with_name("entrant.py"), shutil.which(python) or python
        self.command, self.scratch = [os.path.abspath(python), script, name, options.place, scratch], scratch
        self.process, self.seconds_left = None, options.limit or threading.TIMEOUT_MAX
        caches = os.path.abspath(options.cache or scratch)
        self.env = os.environ | {
            "TORCHINDUCTOR_CACHE_DIR": f"{caches}/inductor",
            "CELLC_CACHE_DIR": f"{caches}/cellc",
            "TRITON_CACHE_DIR": f"{caches}/triton",
            "CELLC_CUDA": "emulate" if options.place == "rehearsal" else "require",
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # the others need room on the GPU too
        }
        if name == "mindspore":
            self.env["DNNL_MAX_CPU_ISA"] = "AVX2"  # with AVX-512 it picks a reference convolution, 50 times slower

    def ask(self, line):
        if self.seconds_left <= 0:
            return {"error": "out of time"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.process = process = self.process or subprocess.Popen(self.command, env=self.env, cwd=self.scratch, **pipes)
        start, alarm = time.monotonic(), threading.Timer(self.seconds_left, process.kill)
        alarm.daemon = True
        alarm.start()
        process.send_signal(signal.SIGCONT)
        with contextlib.suppress(BrokenPipeError):  # then there is no answer either
            os.write(process.stdin.fileno(), f"{line}\n".encode())
        answer = next((json.loads(each[4:]) for each in process.stdout if each.startswith(b"ROW ")), None)
        alarm.cancel()
        self.seconds_left -= time.monotonic() - start
        process.send_signal(signal.SIGSTOP) if answer else self.close()  # some peers' threads spin long after a call
        return answer or {"error": "the process died" if self.seconds_left > 0 else "out of time"}

    def close(self):
        if self.process:
            self.process.kill()
            self.process.communicate()
        self.process = None


def is_right(entrant, name, scratch):
    if not Path(f"{scratch}/torch.{name}.npy").exists():
        raise SystemExit(f"PyTorch gave no result for {name}, so there is nothing to check the others against")
    got, want = (np.load(f"{scratch}/{e}.{name}.npy") for e in (entrant, "torch"))
    return got.shape == want.shape and np.linalg.norm(got - want) <= 1e-4 * np.linalg.norm(want)


def measure(pythons, options):
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        entrants = {name: Entrant(name, python, scratch, options) for name, python in pythons.items()}
        for entrant in entrants.values():
            stack.callback(entrant.close)
        table = {name: measure_row(name, entrants, scratch, options) for name in options.workloads}
        entrants["cellc"].close()
        for name, row in table.items():
            if "cellc" in row and options.place == "cpu" and not options.cache:
                row["cellc"]["warm"] = entrants["cellc"].ask(name)["first"]
    return table


def takes_part(entrant, name):
    if name in scripts.EAGER:
        return entrant in ("torch", "mindspore", "cellc")
    return name not in scripts.ROWS or entrant in ("torch", "inductor", "mindspore", "cellc")


def measure_row(name, entrants, scratch, options):
    entrants = {label: entrant for label, entrant in entrants.items() if takes_part(label, name)}
    if name in scripts.ROWS:
        inputs, weights = scripts.inputs(scripts.ROWS[name]), []
    else:
        inputs, weights = data.make(name, "large" if options.place == "gpu" else options.sizes)
    arrays = {f"{kind}{n}": x for kind, xs in [("input", inputs), ("weight", weights)] for n, x in enumerate(xs)}
    np.savez(f"{scratch}/{name}.npz", **arrays)
    row, turns = {}, defaultdict(list)
    for label, entrant in entrants.items():
        if "error" in (cell := entrant.ask(name)) or not is_right(label, name, scratch):
            print(f"{label} {name}: {cell.get('error', 'wrong result')}")
        else:
            row[label] = cell
    for _ in range(options.rounds):
        for label in list(row):
            if "error" in (turn := entrants[label].ask("")):
                print(f"{label} {name}: {turn['error']}")
                del row[label]
            else:
                turns[label].append(turn["steady"])
    row = {label: cell | {"steady": median(turns[label])} for label, cell in row.items()}
    if "flops" in (own := row.get("cellc", {})):  # the least seconds that its bytes, and its arithmetic, could take
        own |= {"copy": limits.copy_time(own["bytes"]), "fma": own["flops"] / limits.peak_flops()}
    return row


def lead(row):
    return min(times["steady"] for entrant, times in row.items() if entrant != "cellc") / row["cellc"]["steady"]


def report(table, entrants):
    for key, unit, scale in [("steady", "ms a call", 1e3), ("first", "s, 1st call", 1), ("warm", "s, warm 1st", 1)]:
        print(f"\n{unit:<23}" + "".join(f"{e:>11}" for e in [*entrants, "lead"][: len(entrants) + (key == "steady")]))
        for name, row in table.items():
            times = "".join(f"{row[e][key] * scale:11.3f}" if key in row.get(e, {}) else f"{'-':>11}" for e in entrants)
            print(f"{name:<23}{times}" + (f"{lead(row):10.2f}x" if key == "steady" and "cellc" in row else ""))
    print()
    for label, group in GROUPS.items():
        names = [name for name in group if name in table]
        if names and all("cellc" in table[name] for name in names):
            leads = {name: lead(table[name]) for name in names}
            mean, worst = geometric_mean(leads.values()), min(names, key=leads.__getitem__)
            print(f"{label}: {mean:.2f}x the fastest peer of each row, worst {leads[worst]:.2f}x ({worst})")
    for name, row in table.items():
        if "copy" in (own := row.get("cellc", {})):
            limit = "fma" if own.get("fma", 0) > own["copy"] else "copy"
            rate = f"{own['flops' if limit == 'fma' else 'bytes'] / own[limit] / 1e9:,.0f}"
            words = f"the peak FMA rate, {rate} GFLOP/s" if limit == "fma" else f"a copy of its size, at {rate} GB/s"
            print(f"{name}: {own[limit] / own['steady']:.0%} of {words}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", required=True, metavar="PYTHON")
    parser.add_argument("--cellc", required=True, metavar="PYTHON")
    parser.add_argument("--mindspore", metavar="PYTHON")
    parser.add_argument("--place", choices=["cpu", "gpu", "rehearsal"], default="cpu")
    parser.add_argument("--sizes", choices=["given", "odd"], default="given", help="odd: every even size less one")
    parser.add_argument("--without", action="append", default=[], choices=PEERS[1:], help="leave out a peer")
    parser.add_argument("--only", action="append", default=[], choices=PEERS, help="these peers alone, with PyTorch")
    parser.add_argument("--cache", metavar="FOLDER", help="keep compiled code there, so first calls may be warm")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--limit", type=float, metavar="SECONDS", help="for each entrant, in all")
    parser.add_argument("--json")
    parser.add_argument("workloads", nargs="*", help=f"rows, or groups: {', '.join(map(repr, GROUPS))}")
    args = parser.parse_args()
    others = data.TRAINING if args.sizes == "given" else []
    if (args.place, args.sizes) == ("cpu", "given"):
        others = [*data.LARGER_MODELS, *data.OTHER_KINDS, *others, *scripts.ROWS]
    named = [name for each in args.workloads for name in GROUPS.get(each, [each])]
    args.workloads = named or data.KERNELS + data.MODELS + others
    if (args.place, args.sizes) != ("cpu", "given") and not {*data.OTHER_KINDS, *scripts.ROWS}.isdisjoint(named):
        parser.error("the other kinds, the eager rows and compiled training run on the CPU, at their given sizes")
    peers = ["torch", *args.only] if args.only else PEERS if args.place == "cpu" else GPU_PEERS
    pythons = {peer: args.peers for peer in peers if peer not in args.without}
    pythons |= {entrant: python for entrant in ("mindspore", "cellc") if (python := getattr(args, entrant))}
    table = measure(pythons, args)
    if args.place == "rehearsal":
        print("A rehearsal: cellc was emulated and its peers ran on the CPU, so these times mean nothing.")
    report(table, list(pythons))
    if args.json:
        Path(args.json).write_text(json.dumps(table, indent=1))
    if failed := [name for name, row in table.items() if "cellc" not in row]:
        raise SystemExit(f"cellc failed, or was wrong, on {', '.join(failed)}")


if __name__ == "__main__":
    main()
