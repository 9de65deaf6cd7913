import shlex
from pathlib import Path

import click

from twinear.cli.options import PATH
from twinear.errors import printable
from twinear.model.file import DEFAULT_MODEL
from twinear_convert.boards.package import FOLDER, write_package
from twinear_convert.boards.profiles import board_names, load_board, load_system


@click.command()
@click.option(
    "--model",
    help="A .twinear file, or a shipped model's name.  "
    f"[default: the settings' model, else the one that the board has, else {DEFAULT_MODEL}]",
)
@click.option("--board", required=True, help=f"One of {', '.join(board_names())}, or a profile's .toml file.")
@click.option("--out", type=PATH, help="The archive to write.  [default: twinear-BOARD.tar.gz]")
@click.option(
    "--system",
    "systems",
    multiple=True,
    help="Hold wheels only for this system, such as bookworm-64.  [default: all that the board runs]",
)
@click.option(
    "--config", type=PATH, help="The monitor's settings and their certificates, for a board that has none yet."
)
def package(model: str | None, board: str, out: Path | None, systems: tuple[str, ...], config: Path | None) -> None:
    """Write one archive that installs the monitor and a model on a board, as a service."""
    profile = load_board(board).only(systems)
    out = out or Path(f"twinear-{Path(board).stem}.tar.gz")
    write_package(model, profile, out, config=config, report=lambda text: click.echo(printable(text), err=True))
    needs = [load_system(name).platform.apt for name in profile.systems]
    everywhere = [name for name in needs[0] if all(name in names for names in needs)]
    click.echo(printable(f"Wrote {out} ({out.stat().st_size / 1e6:.0f} MB). Copy it to the board, and run there:"))
    click.echo(f"  sudo apt install {' '.join(everywhere)}")
    click.echo(printable(f"  tar xf {shlex.quote(f'./{out.name}')} && sudo {FOLDER}/install"))
