"""Turns parsed JSON or TOML into frozen dataclasses, refusing whatever does not fit their annotations."""

import dataclasses
import math
import reprlib
import sys
import types
import typing
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from twinear.errors import TwinearError, suggest

T = TypeVar("T")
MAX_TOML_BYTES = 1 << 20
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


@dataclasses.dataclass(frozen=True)
class Between:
    """Inclusive bounds on a number, as in `Annotated[int, Between(1, 8)]`."""

    low: float
    high: float


Fraction = Annotated[float, Between(0, 1)]


def read_toml(path: Path) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        if path.stat().st_size > MAX_TOML_BYTES:
            raise TwinearError(f"{path} is larger than 1 MB", "Give the path of a TOML file")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise TwinearError(f"Cannot read {path}: {error.strerror}", "Check the path") from error
    except (ValueError, RecursionError) as error:
        raise TwinearError(f"{path} is not valid TOML: {error}", "Correct it and save it as UTF-8") from error


def parse(kind: type[T], value: Any, source: str) -> T:
    """Builds `kind` from plain data. `source` names the file in errors."""
    try:
        return _parse(kind, value, "")
    except TwinearError as error:
        raise TwinearError(f"{source}: {error.cause}", error.remedy) from None


def _parse(kind: Any, value: Any, key: str) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is Annotated:
        number, bounds = _parse(arguments[0], value, key), arguments[1]
        if not bounds.low <= number <= bounds.high:
            raise _mismatch(key, value, f"a value from {bounds.low:g} to {bounds.high:g}")
        return number
    if origin in (typing.Union, types.UnionType):  # only `X | None` is supported
        return None if value is None else _parse(arguments[0], value, key)
    if origin is Literal:
        if not any(type(value) is type(choice) and value == choice for choice in arguments):
            raise _mismatch(key, value, "one of " + ", ".join(map(repr, arguments)))
        return value
    if origin is tuple:
        if not isinstance(value, list | tuple):
            raise _mismatch(key, value, "a list")
        return tuple(_parse(arguments[0], item, f"{key}[{index}]") for index, item in enumerate(value))
    if origin is dict or dataclasses.is_dataclass(kind):
        if not isinstance(value, dict):
            raise _mismatch(key, value, "a table")
        if origin is dict:
            return {name: _parse(arguments[1], item, f"{key}.{name}") for name, item in value.items()}
        return _parse_record(kind, value, f"{key}." if key else "")
    if kind is float and type(value) is int and abs(value) < 1e300:
        return float(value)
    if type(value) is not kind or (kind is float and not math.isfinite(value)):
        raise _mismatch(key, value, _KINDS[kind])
    return value


def _parse_record(kind: Any, table: dict[str, Any], prefix: str) -> Any:
    fields = {field.name: field for field in dataclasses.fields(kind)}
    for name in table:
        if name not in fields:
            raise TwinearError(f"unknown key {prefix + name!r}", suggest(name, fields))
    for name, field in fields.items():
        if name not in table and field.default is field.default_factory is dataclasses.MISSING:
            raise TwinearError(f"the key {prefix + name!r} is missing", "Add it")
    return kind(**{name: _parse(fields[name].type, item, prefix + name) for name, item in table.items()})


def _mismatch(key: str, value: Any, wanted: str) -> TwinearError:
    return TwinearError(f"{key or 'the content'} cannot be {reprlib.repr(value)}", f"Give {wanted}")
