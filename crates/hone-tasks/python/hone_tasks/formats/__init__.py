"""The adapters of the task formats. Importing this package registers each one in this folder."""

import importlib
import pkgutil

for module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{module.name}")
