from dataclasses import asdict

import click

from twinear.cli.options import json_option, model_option
from twinear.common.formatting import json_line
from twinear.diagnostics.verify import require_agreement, verify_model
from twinear.errors import printable
from twinear.model.file import read_model


@click.command()
@model_option
@json_option
@click.option("--threads", type=click.IntRange(1, 64), default=1, show_default=True, help="For the interpreter.")
def verify(model: str, as_json: bool, threads: int) -> None:
    """Check that this machine answers as the desktop did, on the probe signals of the model file.

    If a stage differs by more than its limit, the error names it and the exit status is 1.
    """
    differences = verify_model(read_model(model), threads)
    if as_json:
        stages = {each.stage: {**asdict(each), "largest": min(1e9, each.largest)} for each in differences}
        click.echo(json_line({"model": model, "ok": all(each.ok for each in differences), "stages": stages}))
    else:
        for each in differences:
            verdict = "ok" if each.ok else "FAIL"
            click.echo(f"{verdict:5}{each.stage:9}{each.largest:.2g} {each.unit} (limit {each.limit:g})")
    require_agreement(differences)
    if not as_json:
        click.echo(printable(f"{model} answers here as it did on the desktop"))
