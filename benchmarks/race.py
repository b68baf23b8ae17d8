"""Race cellc against its peers on the same work, and check every result against PyTorch's.

`make bench` builds the three environments and runs this.
Each entrant runs in its own process with its default threads; rounds alternate the entrants, and a cell shows
the best round's median. The first call of round one starts from empty caches, and that of a later round from
warm ones. ONNX Runtime and OpenVINO compile
before their first call, and OpenVINO reuses its output buffers. On a GPU, data stays on the device, nobody uses TF32,
and each kernel is also compared with a copy of as many bytes.
"""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from statistics import geometric_mean

import data
import limits
import numpy as np

PEERS = ["torch", "inductor", "xla", "ort", "openvino"]
GPU_PEERS = PEERS[:3]
GROUPS = {
    "kernels": data.KERNELS,
    "models": data.MODELS,
    "larger models": data.LARGER_MODELS,
    "training": data.TRAINING,
}


def run(entrant, python, names, scratch, options):
    env = dict(
        os.environ,
        TORCHINDUCTOR_CACHE_DIR=f"{scratch}/inductor",
        CELLC_CACHE_DIR=f"{scratch}/cellc",
        TRITON_CACHE_DIR=f"{scratch}/triton",
        CELLC_CUDA="emulate" if options.place == "rehearsal" else "require",
        PYTHONDONTWRITEBYTECODE="1",
    )
    if entrant == "mindspore":
        env["DNNL_MAX_CPU_ISA"] = "AVX2"  # with AVX-512 it picks a reference convolution, 50 times slower
    script = Path(__file__).resolve().with_name("entrant.py")
    command = [os.path.abspath(shutil.which(python) or python), script, entrant, options.place, scratch, *names]
    try:
        out, late = (
            subprocess.run(command, env=env, cwd=scratch, capture_output=True, timeout=options.limit).stdout,
            False,
        )
    except subprocess.TimeoutExpired as expired:
        out, late = expired.stdout or b"", True
    rows = [json.loads(line[4:]) for line in out.splitlines() if line.startswith(b"ROW ")]
    if not (left := names[len(rows) :]) or late:
        return rows + [{"workload": name, "error": "out of time"} for name in left]
    died = {"workload": left[0], "error": "the process died"}
    return [*rows, died, *(run(entrant, python, left[1:], scratch, options) if left[1:] else [])]


def is_right(entrant, name, scratch):
    if not Path(f"{scratch}/torch.{name}.npy").exists():
        raise SystemExit(f"PyTorch gave no result for {name}, so there is nothing to check the others against")
    got, want = (np.load(f"{scratch}/{e}.{name}.npy") for e in (entrant, "torch"))
    return got.shape == want.shape and np.linalg.norm(got - want) <= 1e-4 * np.linalg.norm(want)


def measure(pythons, options):
    table = {name: {} for name in options.workloads}
    with tempfile.TemporaryDirectory() as scratch:
        for name in table:
            inputs, weights = data.make(name, "large" if options.place == "gpu" else options.sizes)
            arrays = {
                f"{kind}{n}": x for kind, xs in [("input", inputs), ("weight", weights)] for n, x in enumerate(xs)
            }
            np.savez(f"{scratch}/{name}.npz", **arrays)
        for _ in range(options.rounds):
            for entrant, python in pythons.items():
                for row in run(entrant, python, list(table), scratch, options):
                    name = row["workload"]
                    if "error" in row or not is_right(entrant, name, scratch):
                        print(f"{entrant} {name}: {row.get('error', 'wrong result')}")
                        continue
                    if (cell := table[name].setdefault(entrant, row)) is not row:
                        cell["steady"] = min(cell["steady"], row["steady"])
                        cell["warm"] = min(cell.get("warm", row["first"]), row["first"])
            add_limits(table)
    return table


def add_limits(table):
    """The least seconds that each row's bytes, and its arithmetic, could take on this machine."""
    cells = [row["cellc"] for row in table.values() if "flops" in row.get("cellc", {})]
    rate = cells and limits.peak_flops()
    for cell in cells:
        for key, seconds in [("copy", limits.copy_time(cell["bytes"])), ("fma", cell["flops"] / rate)]:
            cell[key] = min(cell.get(key, seconds), seconds)


def lead(row):
    return min(times["steady"] for entrant, times in row.items() if entrant != "cellc") / row["cellc"]["steady"]


def report(table, entrants):
    for key, unit, scale in [("steady", "ms a call", 1e3), ("first", "s, 1st call", 1), ("warm", "s, warm 1st", 1)]:
        print(f"\n{unit:<12}" + "".join(f"{e:>11}" for e in [*entrants, "lead"][: len(entrants) + (key == "steady")]))
        for name, row in table.items():
            times = "".join(f"{row[e][key] * scale:11.3f}" if key in row.get(e, {}) else f"{'-':>11}" for e in entrants)
            print(f"{name:<12}{times}" + (f"{lead(row):10.2f}x" if key == "steady" and "cellc" in row else ""))
    print()
    for label, group in GROUPS.items():
        rows = [table[name] for name in group if name in table]
        if rows and all("cellc" in row for row in rows):
            leads = list(map(lead, rows))
            print(f"{label}: {geometric_mean(leads):.2f}x the fastest peer of each row, worst {min(leads):.2f}x")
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
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--limit", type=float, metavar="SECONDS", help="for each entrant's round")
    parser.add_argument("--json")
    parser.add_argument("workloads", nargs="*")
    args = parser.parse_args()
    others = data.LARGER_MODELS * (args.place == "cpu") + data.TRAINING if args.sizes == "given" else []
    args.workloads = args.workloads or data.KERNELS + data.MODELS + others
    pythons = {peer: args.peers for peer in (PEERS if args.place == "cpu" else GPU_PEERS) if peer not in args.without}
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
