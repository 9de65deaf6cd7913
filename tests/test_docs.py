"""Runs the manual's examples that need no hardware."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

from twinear_train.recipe import load_recipe
from twinear_train.toy_data import write_soundscape

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    assert found
    return found


@pytest.fixture
def folder(tmp_path, monkeypatch, toy_data):
    monkeypatch.chdir(tmp_path)
    write_soundscape(tmp_path / "street.wav")
    shutil.copytree(toy_data, "my-sounds")
    return tmp_path


@pytest.mark.parametrize("page", ["docs/classifying.md", "docs/training.md"])
def test_commands(cli, folder, page):
    for line in "".join(blocks(page, "sh")).splitlines():
        program, *arguments = shlex.split(line, comments=True)
        result = cli(*arguments)
        assert (program, result.exit_code) == ("twinear", 0) and result.stdout, line


def test_the_python_example(folder, capsys):
    (folder / "example.py").write_text("".join(blocks("docs/python-api.md", "python")))
    runpy.run_path("example.py")
    assert "s: siren" in capsys.readouterr().out


def test_the_recipe_example(tmp_path):
    (tmp_path / "mine.toml").write_text(blocks("docs/training.md", "toml")[0])
    assert load_recipe(str(tmp_path / "mine.toml")).training.epochs == 60


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
