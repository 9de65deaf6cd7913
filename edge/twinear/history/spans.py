"""Sets of time spans, as (spans, 2) arrays of from and until."""

import numpy as np


def merged(spans: np.ndarray, slack: float = 0) -> np.ndarray:
    """In order and without overlaps. Spans that are at most `slack` apart become one."""
    if not len(spans):
        return spans
    order = np.argsort(spans[:, 0], kind="stable")
    starts, reach = spans[order, 0], np.maximum.accumulate(spans[order, 1])
    breaks = starts[1:] > reach[:-1] + slack
    return np.column_stack([starts[np.append(True, breaks)], reach[np.append(breaks, True)]])


def outside(spans: np.ndarray, start: float, end: float) -> np.ndarray:
    """The parts of the time from `start` to `end` that these spans leave."""
    rest = np.concatenate([[start], merged(spans).ravel(), [end]]).clip(start, end).reshape(-1, 2)
    return rest[rest[:, 1] > rest[:, 0]]


def covered_until(spans: np.ndarray, times: np.ndarray) -> np.ndarray:
    """How many seconds of these merged spans lie before each time."""
    if not len(spans):
        return np.zeros(len(times))
    totals = np.append(0, np.cumsum(spans[:, 1] - spans[:, 0]))
    return np.interp(times, spans.ravel(), np.column_stack([totals[:-1], totals[1:]]).ravel())


def covered(spans: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """How many seconds of these merged spans lie between each edge and the next."""
    return np.diff(covered_until(spans, edges))
