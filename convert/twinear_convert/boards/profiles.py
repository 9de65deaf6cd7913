"""Board profiles from firmware_config/, and whether a model fits one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Annotated

import twinear_firmware
from ai_edge_litert import schema_py_generated as tflite

from twinear.classifier import Classifier
from twinear.common.schema import Between, parse, read_toml
from twinear.errors import TwinearError, suggest
from twinear.model.file import Model

FIRMWARE = Path(twinear_firmware.__file__).parent
_RUNTIME_MB = 90  # Python, numpy, the interpreter and the monitor, with no model
_COPIES_OF_WEIGHTS = 3  # as read, as the interpreter repacks them, and one more while either is made


@dataclass(frozen=True)
class Architecture:
    multiarch: str
    interpreter: str
    newest_graph: str
    wheels: tuple[str, ...]
    apt: tuple[str, ...]


@dataclass(frozen=True)
class System:
    description: str
    architecture: str
    glibc: str
    python: str
    wheels: tuple[str, ...]

    @property
    def platform(self) -> Architecture:
        return _catalogue().architectures[self.architecture]

    @property
    def pins(self) -> tuple[str, ...]:
        return (self.platform.interpreter, *self.wheels, *self.platform.wheels, *_catalogue().wheels)


@dataclass(frozen=True)
class _Catalogue:
    wheels: tuple[str, ...]
    architectures: dict[str, Architecture]
    systems: dict[str, System]


@dataclass(frozen=True)
class Board:
    description: str
    systems: tuple[str, ...]
    cpu: str  # as qemu names it
    threads: Annotated[int, Between(1, 64)]
    memory_mb: Annotated[int, Between(16, 1 << 20)]

    def __post_init__(self) -> None:
        if not self.systems:
            raise TwinearError("the board has no system", "Name at least one")
        for name in self.systems:
            load_system(name)

    def only(self, systems: Sequence[str]) -> "Board":
        for name in systems:
            if name not in self.systems:
                raise TwinearError(f"{self.description} has no system {name!r}", suggest(name, self.systems))
        return replace(self, systems=tuple(dict.fromkeys(systems or self.systems)))


@cache
def _catalogue() -> _Catalogue:
    return parse(_Catalogue, read_toml(FIRMWARE / "systems.toml"), "systems.toml")


def load_system(name: str) -> System:
    systems = _catalogue().systems
    if name not in systems:
        raise TwinearError(f"there is no system {name!r}", suggest(name, systems))
    return systems[name]


def board_names() -> list[str]:
    return sorted(path.stem for path in (FIRMWARE / "boards").glob("*.toml"))


def load_board(name_or_file: str) -> Board:
    if name_or_file in board_names():
        path = FIRMWARE / "boards" / f"{name_or_file}.toml"
    elif (path := Path(name_or_file)).suffix.lower() != ".toml":
        raise TwinearError(f"There is no board {name_or_file!r}", "Use one of: " + ", ".join(board_names()))
    return parse(Board, read_toml(path), str(path))


def memory_needed_mb(model: Model) -> float:
    """A generous estimate of the monitor's peak. docs/deploying.md sets it beside measurements."""
    weights = sum(map(len, model.networks.values()))
    graphs = (tflite.Model.GetRootAs(content).Subgraphs(0) for content in model.networks.values())
    tensors = (graph.Tensors(index) for graph in graphs for index in range(graph.TensorsLength()))
    # One byte an element, and no two tensors sharing space. The weights count among them as one of their copies.
    elements = sum(float(tensor.ShapeAsNumpy().prod(dtype=float)) for tensor in tensors if tensor.ShapeLength())
    return _RUNTIME_MB + ((_COPIES_OF_WEIGHTS - 1) * weights + elements) / 1e6


def check_fits(model: Model, board: Board) -> None:
    """Refuses a model that one of the board's interpreters cannot load, or that its memory cannot hold."""
    Classifier(model)
    for name in board.systems:
        for content in model.networks.values():
            check_loads(content, load_system(name))
    if (needed_mb := memory_needed_mb(model)) > board.memory_mb:
        raise TwinearError(
            f"The model needs about {needed_mb:.0f} MB, and the budget of {board.description} is {board.memory_mb} MB",
            "Use a smaller recipe or a larger board",
        )


def check_loads(network: bytes, system: System) -> None:
    needed = _runtime_needed(network)
    if not needed or _numbers(needed) > _numbers(system.platform.newest_graph):
        need = f"needs TFLite {needed}" if needed else "does not say which TFLite it needs"
        raise TwinearError(
            f"A network {need}, and {system.description} has {system.platform.interpreter}",
            "Choose the other systems with --system, or convert with the versions in constraints.txt",
        )


def _runtime_needed(content: bytes) -> str | None:
    """The converter works this out from the versions of the graph's operators."""
    graph = tflite.Model.GetRootAs(content)
    for entry in map(graph.Metadata, range(graph.MetadataLength())):
        if entry.Name() == b"min_runtime_version":
            return graph.Buffers(entry.Buffer()).DataAsNumpy().tobytes().rstrip(b"\0").decode()
    return None


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]
