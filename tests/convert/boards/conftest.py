import subprocess

import pytest

from tests.parity.emulation import board_wheels
from tests.parity.fixtures import emulation  # noqa: F401
from twinear_convert.boards.package import FOLDER
from twinear_convert.boards.profiles import load_system


@pytest.fixture(scope="session")
def make_package(cli, tmp_path_factory):
    """Runs `twinear package` on wheels that were fetched once, and gives the unpacked folder."""

    def make(board, systems, *options):
        folder = tmp_path_factory.mktemp("package")
        links = " ".join(board_wheels(load_system(name))[0].parent.as_uri() for name in systems)
        chosen = [f"--system={name}" for name in systems]
        command = ("package", "--board", board, *chosen, "--out", folder / "out.tar.gz", *options)
        result = cli(*command, env={"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": links})
        assert result.exit_code == 0, result.output
        subprocess.run(["tar", "xf", "out.tar.gz"], cwd=folder, check=True)
        return folder / FOLDER

    return make
