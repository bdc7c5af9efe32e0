"""TFLite's operators in nnkit's ops, a file for each family. Importing one registers it."""

import importlib
import pkgutil

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
