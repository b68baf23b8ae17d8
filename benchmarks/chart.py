"""Draws cellc's lead on each row: `chart.py OUT.svg GIVEN.json [ODD.json]`, from the files of `race.py --json`."""

import json
import sys
from pathlib import Path

from matplotlib import pyplot
from race import lead


def main(out, *files):
    tables = [json.loads(Path(file).read_text()) for file in files]
    names, height = list(tables[0]), 0.8 / len(tables)
    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "cellc"}
    figure, axes = pyplot.subplots(figsize=(7, 0.36 * len(names) + 0.8), layout="constrained")
    for number, (table, label) in enumerate(zip(tables, ["given sizes", "odd sizes"], strict=False)):
        places = [names.index(name) + (number + 0.5) * height - 0.4 for name in table]
        bars = axes.barh(places, [lead(row) for row in table.values()], height, label=label)
        axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=7)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="The fastest peer's time over cellc's", ylim=(len(names) - 0.5, -0.5))
    axes.margins(x=0.08)
    axes.legend(loc="lower right")
    figure.savefig(out, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
