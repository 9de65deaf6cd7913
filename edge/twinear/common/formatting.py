"""Results as JSON lines, CSV rows and words."""

import csv
import io
import json
from collections.abc import Iterable
from typing import Any

_DIGITS = 4


def json_line(record: dict[str, Any]) -> str:
    return json.dumps(_rounded(record), allow_nan=False)


def csv_line(cells: Iterable[Any]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    line = io.StringIO()
    csv.writer(line).writerow(_as_text(cell) if isinstance(cell, str) else _rounded(cell) for cell in cells)
    return line.getvalue().removesuffix("\r\n")


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _as_text(cell: str) -> str:
    cell = cell.encode(errors="backslashreplace").decode()  # a file name need not be valid UTF-8
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    return round(value, _DIGITS) if isinstance(value, float) else value
