"""Options that several commands share."""

from pathlib import Path

import click

from twinear.model.file import DEFAULT_MODEL

PATH = click.Path(path_type=Path, readable=False)  # the library explains a bad path better than click does

model_option = click.option(
    "--model", default=DEFAULT_MODEL, show_default=True, help="A .twinear file, or a shipped model's name."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
csv_option = click.option("--csv", "as_csv", is_flag=True, help="Print CSV with a header.")


def one_format(**flags: bool) -> None:
    if sum(flags.values()) > 1:
        raise click.UsageError("Choose one of " + " and ".join(f"--{name}" for name in flags) + ".")
