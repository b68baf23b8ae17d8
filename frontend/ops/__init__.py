"""MindSpore's operators, by family. Importing this package defines them all; `operator` has the record."""

import importlib
import pkgutil

for _family in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_family.name)
