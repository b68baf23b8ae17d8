"""The logger, which says why a function is traced again. `CELLC_LOG=info` sends it to standard error."""

import logging
import os

from ..ir.errors import ArgumentError

log = logging.getLogger("cellc")

if _level := os.environ.get("CELLC_LOG", "").strip().upper():
    if _level not in logging.getLevelNamesMapping():
        raise ArgumentError(f"CELLC_LOG must be a level such as info or warning, but is {_level.lower()!r}.")
    log.setLevel(_level)
    log.addHandler(_handler := logging.StreamHandler())
    _handler.setFormatter(logging.Formatter("cellc: %(message)s"))
