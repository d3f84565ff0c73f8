"""The README's commands, and installs outside the checkout."""

import os
import re
import shlex
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest

from mobilepack.runtimes.environments import uv_command
from tests.conftest import DIGITS, ROOT


def example_in(folder):
    return Path(shutil.copytree(DIGITS, folder / "digits", ignore=shutil.ignore_patterns("dist")))


def test_the_readmes_commands_work(cli, tmp_path, monkeypatch, warm):
    """`.ci/run` executes the install and test commands themselves."""
    first, _, use = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    monkeypatch.chdir(example_in(tmp_path))
    for line in [re.search(r"mobilepack build [^)]*", first)[0], *use.splitlines()]:
        finished = cli(*shlex.split(line)[1:])
        assert finished.status == 0 and finished.out, (line, finished.err)


def test_the_docs_link_to_pages_that_exist():
    for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
        prose = re.sub(r"(?s)```.*?```", "", page.read_text())
        for target in re.findall(r"\]\((?!https?:)([^)#]+)[^)]*\)", prose):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


@pytest.mark.rig
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_install_builds_the_example_outside_the_checkout(tmp_path, route):
    subprocess.run(
        uv_command("venv", "--no-project", "--python", sys.executable, tmp_path / "venv"), check=True
    )
    python = tmp_path / "venv" / "bin" / "python"
    source = f"git+{ROOT.as_uri()}"
    if route == "wheel":
        subprocess.run(uv_command("build", ROOT, "-o", tmp_path), check=True)
        [source] = tmp_path.glob("*.whl")
    subprocess.run(uv_command("pip", "install", "--python", python, "--no-deps", source), check=True)
    # The dependencies are borrowed; a folder named in a .pth file comes last, and its own .pth files are not read.
    [packages] = (tmp_path / "venv").glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    example = example_in(tmp_path)
    command = [python.with_name("mobilepack"), "build", "--platform", "android"]
    subprocess.run(command, cwd=example, env=environment, check=True)
    assert list(example.glob("dist/digits/android-onnx/app/**/*.kt"))
    for harness in ("android-harness/settings.gradle*", "ios-harness/Package.swift"):
        assert list((packages / "mobilepack" / "harnesses").glob(harness))
