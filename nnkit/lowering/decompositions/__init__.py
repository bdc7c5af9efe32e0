"""Ops in terms of simpler ops, for any target that lacks them. A file for each family."""

import importlib
import pkgutil

# Importing a family registers its decompositions.
for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
