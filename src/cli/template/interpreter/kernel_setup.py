"""An IPython extension, which each Python kernel loads: E2B's result formats and variables."""

import json
import os
import sys
from typing import Any

_replaced: list[tuple[str, str, str | None]] = []  # name, value, the value before


def use_variables(variables: dict[str, str]) -> None:
    """Sets them until the next call. One that a cell has changed meanwhile keeps its value."""
    while _replaced:
        name, value, before = _replaced.pop()
        if os.environ.get(name) == value:
            del os.environ[name]
            if before is not None:
                os.environ[name] = before
    for name, value in variables.items():
        _replaced.append((name, value, os.environ.get(name)))
        os.environ[name] = value


def _plain(value: Any) -> Any:
    """As strict JSON has it: NaN becomes null, and a date or the like becomes text."""
    text = json.dumps(value, default=lambda v: v.tolist() if hasattr(v, "tolist") else str(v))
    return json.loads(text, parse_constant=lambda _: None)


def _structured(value: Any) -> dict[str, Any]:
    pandas = sys.modules.get("pandas")
    try:
        if pandas and isinstance(value, pandas.DataFrame):
            columns = {str(name): column.tolist() for name, column in value.items()}
            return {"e2b/data": _plain(columns)}
        if isinstance(value, dict | list):
            return {"application/json": _plain(value)}
    except (TypeError, ValueError):
        pass
    return {}


def load_ipython_extension(shell: Any) -> None:
    standard = shell.display_formatter.format

    def format_value(value: Any, *arguments: Any, **options: Any) -> Any:
        formats, metadata = standard(value, *arguments, **options)
        return (_structured(value) | formats if formats else formats), metadata

    shell.display_formatter.format = format_value
    shell.run_line_magic("colors", "nocolor")
