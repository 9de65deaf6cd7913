"""Guest instructions for a second of audio on emulated ARM cores, beside YAMNet. A count, not a board's timing."""

import json
import tempfile
from pathlib import Path

import click
import numpy as np

from benchmarks.common import UNHEARD_FOLD, print_table, urban_clips, yamnet_file
from tests.parity.debian import run
from tests.parity.emulation import A53, A76, ARMV7, Target, run_on
from twinear.audio.decoding import read_mono
from twinear.cli.options import model_option
from twinear.errors import TwinearError
from twinear.model.file import find_model

SECONDS, MICROPHONE_RATE = 10, 48_000
_GETPPID = {"aarch64": 173, "armv7l": 64}
# A plug-in for qemu 7.2, whose header Debian does not ship. It writes the running count at each getppid().
_PLUGIN = r"""
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
size_t qemu_plugin_tb_n_insns(void *block);
void qemu_plugin_register_vcpu_tb_exec_inline(void *block, int operation, void *counter, uint64_t amount);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void *callback);
void qemu_plugin_register_vcpu_syscall_cb(uint64_t id, void *callback);
int qemu_plugin_version = 1;
static uint64_t count;
static void on_block(uint64_t id, void *block) {
    qemu_plugin_register_vcpu_tb_exec_inline(block, 0 /* add */, &count, qemu_plugin_tb_n_insns(block));
}
static void on_syscall(uint64_t id, unsigned cpu, int64_t number) {
    if (number == GETPPID) { printf("%llu\n", (unsigned long long)count); fflush(stdout); }
}
int qemu_plugin_install(uint64_t id, void *info, int argc, char **argv) {
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_block);
    qemu_plugin_register_vcpu_syscall_cb(id, on_syscall);
    return 0;
}
"""


def count_instructions(target: Target, script: Path, *arguments: object) -> dict[str, int]:
    """The script calls os.getppid() around each piece of work, then prints the list of their names."""
    with tempfile.TemporaryDirectory() as folder:
        plugin, marker = Path(folder, "count.so"), _GETPPID[target.system.architecture]
        run("cc", "-shared", "-fPIC", "-O2", f"-DGETPPID={marker}", "-o", plugin, "-xc", "-", input=_PLUGIN)
        *marks, names = run_on(target, script, *arguments, QEMU_PLUGIN=plugin, PYTHONHASHSEED=0).splitlines()
    spans = zip(json.loads(names), marks[::2], marks[1::2], strict=True)
    return {name: int(end) - int(start) for name, start, end in spans}


@click.command()
@model_option
def arm(model: str) -> None:
    """Count ARM instructions for a second of live audio, features included, beside YAMNet."""
    clips = [clip for clip in urban_clips() if clip.fold == UNHEARD_FOLD["urban"]][::40]
    audio = np.concatenate([read_mono(clip.path, MICROPHONE_RATE)[:MICROPHONE_RATE] for clip in clips])
    guest, targets = Path(__file__).with_name("arm_guest.py"), (A53, A76, ARMV7)
    with tempfile.TemporaryDirectory() as folder:
        np.save(samples := Path(folder, "audio.npy"), audio)
        arguments = (find_model(model), yamnet_file(), samples, MICROPHONE_RATE, SECONDS)
        try:
            counts = [count_instructions(target, guest, *arguments) for target in targets]
        except TwinearError as error:
            raise click.ClickException(str(error)) from error

    rows = [[name, *(f"{count[name] / SECONDS / 1e6:.2f}" for count in counts)] for name in counts[0]]
    for title, suffix in (("times fewer", ""), ("times fewer, from 48 kHz", ", from 48 kHz")):
        rows.append([title, *(f"{count['YAMNet' + suffix] / count['twinear' + suffix]:.2f}" for count in counts)])
    print_table("Million instructions for a second of audio", ["", *map(str, targets)], rows)
