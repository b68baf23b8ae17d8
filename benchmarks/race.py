"""Race cellc against its peers on the same work, and check every result against PyTorch's.

`make bench` builds the three environments and runs this.
Each entrant runs in its own process with its default threads; rounds alternate the entrants, and a cell shows
the best round's median. The first call of round one starts from empty caches. ONNX Runtime and OpenVINO compile
before their first call, and OpenVINO reuses its output buffers.
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path
from statistics import geometric_mean

import data
import numpy as np

PEERS = ["torch", "inductor", "xla", "ort", "openvino"]


def run(entrant, venv, names, scratch):
    env = dict(
        os.environ,
        TORCHINDUCTOR_CACHE_DIR=f"{scratch}/inductor",
        CELLC_CACHE_DIR=f"{scratch}/cellc",
        PYTHONDONTWRITEBYTECODE="1",
    )
    if entrant == "mindspore":
        env["DNNL_MAX_CPU_ISA"] = "AVX2"  # with AVX-512 it picks a reference convolution, 50 times slower
    command = [
        f"{os.path.abspath(venv)}/bin/python",
        Path(__file__).resolve().with_name("entrant.py"),
        entrant,
        scratch,
        *names,
    ]
    out = subprocess.run(command, env=env, cwd=scratch, capture_output=True, text=True).stdout
    rows = [json.loads(line[4:]) for line in out.splitlines() if line.startswith("ROW ")]
    if left := names[len(rows) :]:
        rows += [
            {"workload": left[0], "error": "the process died"},
            *(run(entrant, venv, left[1:], scratch) if left[1:] else []),
        ]
    return rows


def is_right(entrant, name, scratch):
    got, want = (np.load(f"{scratch}/{e}.{name}.npy") for e in (entrant, "torch"))
    return got.shape == want.shape and np.linalg.norm(got - want) <= 1e-4 * np.linalg.norm(want)


def measure(venvs, names, rounds):
    table = {name: {} for name in names}
    with tempfile.TemporaryDirectory() as scratch:
        for _ in range(rounds):
            for entrant, venv in venvs.items():
                for row in run(entrant, venv, names, scratch):
                    name = row["workload"]
                    if "error" in row or not is_right(entrant, name, scratch):
                        print(f"{entrant} {name}: {row.get('error', 'wrong result')}")
                        continue
                    cell = table[name].setdefault(entrant, row)
                    cell["steady"] = min(cell["steady"], row["steady"])
    return table


def lead(row):
    return min(times["steady"] for entrant, times in row.items() if entrant != "cellc") / row["cellc"]["steady"]


def report(table, entrants):
    for key, unit, scale in [("steady", "ms a call", 1e3), ("first", "s, 1st call", 1)]:
        print(f"\n{unit:<12}" + "".join(f"{e:>11}" for e in [*entrants, "lead"][: len(entrants) + (key == "steady")]))
        for name, row in table.items():
            times = "".join(f"{row[e][key] * scale:11.3f}" if e in row else f"{'-':>11}" for e in entrants)
            print(f"{name:<12}{times}" + (f"{lead(row):10.2f}x" if key == "steady" and "cellc" in row else ""))
    for label, group in [("kernels", data.KERNELS), ("models", data.MODELS)]:
        rows = [table[name] for name in group if name in table]
        if rows and all("cellc" in row for row in rows):
            leads = list(map(lead, rows))
            print(f"{label}: {geometric_mean(leads):.2f}x the fastest peer of each row, worst {min(leads):.2f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", required=True, metavar="VENV")
    parser.add_argument("--cellc", required=True, metavar="VENV")
    parser.add_argument("--mindspore", metavar="VENV")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json")
    parser.add_argument("workloads", nargs="*", default=data.KERNELS + data.MODELS)
    args = parser.parse_args()
    venvs = dict.fromkeys(PEERS, args.peers) | {e: getattr(args, e) for e in ("mindspore", "cellc") if getattr(args, e)}
    table = measure(venvs, args.workloads, args.rounds)
    report(table, list(venvs))
    if args.json:
        Path(args.json).write_text(json.dumps(table, indent=1))
    if failed := [name for name, row in table.items() if "cellc" not in row]:
        raise SystemExit(f"cellc failed, or was wrong, on {', '.join(failed)}")


if __name__ == "__main__":
    main()
