"""An image-folder pipeline: decode, random resized crop, flip, normalize, HWC to CHW, and batch.

The images are generated JPEGs of about 500 by 375 pixels and 100 kB, as ImageNet's are. Each figure comes from a
process of its own, and MindSpore is the peer with `--mindspore PYTHON`. A rate is that of the fastest epoch after the
first. "Workers" is `num_parallel_workers` of the reader and of the map, so with 1 each of the two has a thread. Memory
is the process's peak over one epoch.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

CLASSES, DISTINCT, BATCH = 10, 40, 32


def photograph(random):
    """Noise at several scales, which a JPEG holds about as well as it does a photograph."""
    from PIL import Image

    width, height = [(500, 375), (500, 333), (375, 500), (640, 480)][random.integers(4)]
    total = np.zeros((height, width, 3))
    for side, share in (4, 0.4), (20, 0.3), (100, 0.15), (400, 0.15):
        layer = Image.fromarray(random.integers(0, 256, (side, side, 3), np.uint8))
        total += share * np.asarray(layer.resize((width, height), Image.Resampling.BICUBIC))
    return Image.fromarray(total.astype(np.uint8))


def make_folders(root, counts):
    """A folder of classes for each count. Its files are links to a few images, so that it is quick to make."""
    random = np.random.default_rng(0)
    for number in range(DISTINCT):
        photograph(random).save(root / f"{number}.jpg", quality=95)
    for count in counts:
        for number in range(count):
            (folder := root / str(count) / f"class{number % CLASSES}").mkdir(parents=True, exist_ok=True)
            os.link(root / f"{number % DISTINCT}.jpg", folder / f"{number}.jpg")
    return [root / str(count) for count in counts]


def measure(name, folder, workers, epochs):
    """Images a second, milliseconds of CPU time an image, and peak memory in MB."""
    if name == "cellc":
        import cellc  # noqa: F401  (it provides the name below)
    from mindspore import dataset
    from mindspore.dataset import vision

    operations = [
        vision.Decode(),
        vision.RandomResizedCrop(224),
        vision.RandomHorizontalFlip(),
        vision.Normalize([123.7, 116.3, 103.5], [58.4, 57.1, 57.4]),
        vision.HWC2CHW(),
    ]
    data = dataset.ImageFolderDataset(folder, num_parallel_workers=workers)
    data = data.map(operations, "image", num_parallel_workers=workers).batch(BATCH)
    batches, figures = data.create_tuple_iterator(num_epochs=epochs), []
    for _ in range(epochs):
        start, busy = time.perf_counter(), time.process_time()
        count = sum(images.shape[0] for images, _ in batches)
        figures.append((count / (time.perf_counter() - start), (time.process_time() - busy) * 1e3 / count))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return *max(figures[1:] or figures), peak


def measured(python, *words):
    command = [python, __file__, "--one", *map(str, words)]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, env=os.environ | {"GLOG_v": "3"})
    return [float(word) for word in done.stdout.split()[-3:]]


def print_table(head, rows):
    print(f"\n| {' | '.join(head)} |\n" + "|---" * len(head) + "|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mindspore", metavar="PYTHON", help="an interpreter that has MindSpore")
    parser.add_argument("--images", type=int, default=960, help="in an epoch")
    parser.add_argument("--epochs", type=int, default=4, help="for each rate")
    parser.add_argument("--workers", nargs="*", default=["1", "2", "default"], help="for the rates")
    parser.add_argument("--no-memory", action="store_true", help="leave out the epochs of ten times the images")
    parser.add_argument("--one", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        name, folder, workers, epochs = options.one
        return print(*measure(name, folder, None if workers == "default" else int(workers), int(epochs)))
    pythons = {"cellc": sys.executable} | ({"mindspore": options.mindspore} if options.mindspore else {})

    def rates(folder, workers):
        figures = [measured(python, name, folder, workers, options.epochs) for name, python in pythons.items()]
        cells = [f"{rate:,.0f} ({busy:.2f})" for rate, busy, _ in figures]
        return [workers, *cells, *(f"{figures[0][0] / rate:.2f}x" for rate, _, _ in figures[1:])]

    def peaks(folder):
        figures = [measured(python, name, folder, "default", 1) for name, python in pythons.items()]
        return [f"{int(folder.name):,}", *(f"{peak:,.0f}" for _, _, peak in figures)]

    with tempfile.TemporaryDirectory() as root:
        folders = make_folders(Path(root), [options.images, 10 * options.images])
        head = [
            "Workers",
            *(f"{name}, images/s (CPU ms an image)" for name in pythons),
            *("Ratio",) * (len(pythons) - 1),
        ]
        print_table(head, (rates(folders[0], workers) for workers in options.workers))
        if not options.no_memory:
            print_table(["Images", *(f"{name}, peak MB" for name in pythons)], map(peaks, folders))


if __name__ == "__main__":
    main()
