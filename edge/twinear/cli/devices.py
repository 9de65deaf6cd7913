from dataclasses import asdict

import click

from twinear.cli.options import json_option
from twinear.common.formatting import json_line
from twinear.errors import printable
from twinear.monitor.sources.microphone import find_device, list_devices


@click.command()
@json_option
def devices(as_json: bool) -> None:
    """List the microphones. Give any part of a name to `--input`.

    A sound card that another program holds, such as a running monitor, is not listed.
    """
    found = list_devices()
    default = find_device(found, "")
    for device in found:
        if as_json:
            click.echo(json_line(asdict(device)))
        else:
            formats = f"up to {device.max_channels} ch, usually {device.default_rate} Hz"
            click.echo(f"{printable(device.name):32} {formats}{'  (default)' if device == default else ''}")
