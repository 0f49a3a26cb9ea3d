"""One module for each convention, merged into one table because real spans mix them.

To add a stack, add a module here that defines `DIALECT`.
"""

import importlib
import pkgutil
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from otel_tokencast.dialects.dialect import Dialect


def _merged() -> Dialect:
    names = sorted(
        (module.name for module in pkgutil.iter_modules(__path__)), key=lambda name: (name != "genai", name)
    )
    dialects = [importlib.import_module(f"{__name__}.{name}").DIALECT for name in names]
    merged: dict[str, Any] = {}
    for field in fields(Dialect):
        ordered = sorted(dialects, key=lambda dialect: field.name not in dialect.overrides)
        tables = [getattr(dialect, field.name) for dialect in ordered]
        if isinstance(tables[0], Mapping):
            merged[field.name] = {key: value for table in tables for key, value in table.items()}
        else:
            merged[field.name] = tuple(entry for table in tables for entry in table)
    return Dialect(**merged)


KNOWN = _merged()
