"""Brings a stored record from the version that wrote it up to today's."""

from collections.abc import Callable, Sequence
from typing import Any

from twinear.errors import TwinearError

Step = Callable[[dict[str, Any]], dict[str, Any]]


def migrate(
    record: dict[str, Any],
    version: object,
    steps: Sequence[Step],
    source: str,
    error: type[TwinearError] = TwinearError,
) -> dict[str, Any]:
    """`steps[0]` turns version 1 into version 2, and so on, so today's version is `len(steps) + 1`.

    A step may assume a sound record: if it trips over a damaged one, that is reported. `source` names the file.
    """
    current = len(steps) + 1
    if type(version) is not int or version < 1:
        raise error(f"{source} is damaged: it has no valid format version", "Restore it from a copy")
    if version > current:
        raise error(f"{source} has format version {version}; this release reads up to {current}", "Upgrade twinear")
    try:
        for step in steps[version - 1 :]:
            record = step(record)
    except (LookupError, TypeError, ValueError, AttributeError) as cause:
        raise error(f"{source} is damaged: it is not a valid version {version}", "Restore it from a copy") from cause
    return record
