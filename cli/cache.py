"""`cellc cache`."""

from argparse import Namespace

from ..backends.cache import disk


def main(options: Namespace) -> None:
    folder, limit, sizes = disk.folder(), disk.limit(), disk.entries()
    contents = f"{len(sizes):,} entries, {sum(sizes.values()) / 1e6:,.1f} MB"
    if options.action == "clear":
        disk.trim(0)
        print(f"{folder}: removed {contents}")
        return
    print(f"{folder}: {contents} of at most {limit / 1e6:,.1f} MB")
    if folder.exists() and (reason := disk.distrust(folder.stat())):
        print(f"It is not used: {reason}")
