"""`cellc cache`."""

from argparse import Namespace

from ..backends.cache import entries, folder


def main(options: Namespace) -> None:
    found = entries()
    size = sum(path.stat().st_size for path in found)
    for path in found if options.action == "clear" else ():
        path.unlink(missing_ok=True)
    print(f"{folder()}: {'removed ' * (options.action == 'clear')}{len(found):,} entries, {size:,} bytes")
