"""The `[events]` table of the settings file. firmware_config/monitor.toml explains each key."""

from dataclasses import dataclass, field
from typing import Annotated

from twinear.common.schema import Between, Fraction


@dataclass(frozen=True)
class EventSettings:
    classes: tuple[str, ...] = ()  # empty means all
    threshold: Fraction | None = None
    thresholds: dict[str, Fraction] = field(default_factory=dict)
    release: Annotated[float, Between(0.01, 1)] = 0.5
    min_seconds: Annotated[float, Between(0, 600)] = 0.05
    gap_seconds: Annotated[float, Between(0, 600)] = 2
