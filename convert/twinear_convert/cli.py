from pathlib import Path

import click

from twinear.cli.options import PATH
from twinear.common.files import MODEL_FILE, check_output
from twinear.common.schema import parse, read_toml
from twinear.errors import printable
from twinear.model.manifest import Card


@click.command()
@click.argument("run", type=PATH)
@click.option("--out", required=True, type=PATH, help="The .twinear file to write.")
@click.option(
    "--card",
    type=PATH,
    help="A TOML file with text for `twinear info`: description, data, credit, licence, limits.",
)
def convert(run: Path, out: Path, card: Path | None) -> None:
    """Quantise RUN's networks to int8, check them against Keras, and write one model file."""
    check_output(out, MODEL_FILE)
    given = parse(Card, read_toml(card), str(card)) if card else None
    # Keras takes seconds to load, so the checks above come first.
    from twinear_convert import conversion  # loads TensorFlow, which usage errors should not wait for
    from twinear_train.fit.run import load_run

    conversion.convert(load_run(run), out, card=given, report=click.echo)
    click.echo(printable(f"Wrote {out} ({out.stat().st_size / 1e6:.2f} MB)"))
