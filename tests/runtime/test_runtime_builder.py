"""The plan runner, its cache and its record, on plans whose steps are small real programs."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from mobilepack.core import progress
from mobilepack.core.errors import MobilepackError, NotRun
from mobilepack.core.files import sha256
from mobilepack.runtimes import builder, record, tools
from mobilepack.runtimes.plan import Plan, Release, Step, script

AWKWARD = "it's $(touch made) ${WORK} é"
JOIN = """
import pathlib, sys
source = pathlib.Path(sys.argv[1])
with open(source.parent / "runs", "a") as runs: runs.write("x")
print("[1/4] compiling")
if (source.parent / "broken").exists(): sys.exit("the compiler gave up")
pathlib.Path("library").write_text((source / "code").read_text() + pathlib.Path("manifest").read_text())
"""
PLAN = Plan(
    version="1.0.0",
    release=Release("unused", "v1.0.0"),
    needs=(),
    files={"manifest": AWKWARD},
    steps=(Step("Joining", ("${PYTHON}", "-c", JOIN, "${SOURCE}")),),
    product="library",
)


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("MOBILEPACK_CACHE", str(tmp_path / "cache"))
    folder = tmp_path / AWKWARD
    folder.mkdir()
    (folder / "code").write_text("code ")
    return folder


def runs(source: Path) -> int:
    return len((source.parent / "runs").read_text())


def test_a_build_is_cached_by_manifest_source_and_recipe(source):
    product = builder.build(PLAN, source, "recipe")
    assert product.read_text() == f"code {AWKWARD}"
    assert builder.build(PLAN, source, "recipe") == product
    assert runs(source) == 1

    assert (
        builder.build(replace(PLAN, files={"manifest": "other"}), source, "recipe").read_text()
        == "code other"
    )
    builder.build(PLAN, source, "recipe")
    assert runs(source) == 2

    builder.build(PLAN, source, "other flags")
    (source / "code").write_text("edited ")
    assert builder.build(PLAN, source, "other flags").read_text().startswith("edited")
    assert runs(source) == 4


def test_a_damaged_product_is_built_again(source):
    builder.build(PLAN, source, "").write_text("cut short")
    assert builder.build(PLAN, source, "").read_text() == f"code {AWKWARD}"


def test_a_failed_step_is_quoted_and_the_same_command_goes_on(source):
    (source.parent / "broken").touch()
    with pytest.raises(MobilepackError, match=r"(?s)Joining failed.*the compiler gave up.*build\.log"):
        builder.build(PLAN, source, "")
    (source.parent / "broken").unlink()
    events = []
    with progress.listening(lambda *event: events.append(event)):
        assert builder.build(PLAN, source, "").is_file()
    assert ("Joining", 0.25) in events


def test_every_missing_tool_is_named_before_any_step(source):
    needs = (tools.program("absent-one", "get one"), tools.program("absent-two", "get two"))
    with pytest.raises(NotRun, match=r"(?s)absent-one: get one.*absent-two: get two.*--plan"):
        builder.build(replace(PLAN, needs=needs), source, "")
    assert not (source.parent / "runs").exists()


def test_the_printed_script_builds_the_same_thing(source, tmp_path):
    environment = {
        "PATH": os.environ["PATH"],
        "PYTHON": sys.executable,
        "WORK": str(tmp_path / "other machine"),
    }
    subprocess.run(["sh", "-c", script(PLAN, source)], env=environment, cwd=tmp_path, check=True)
    assert (tmp_path / "other machine/library").read_text() == builder.build(PLAN, source, "").read_text()
    assert not list(tmp_path.rglob("made"))


@pytest.mark.rig
def test_without_a_source_the_release_is_cloned(source, tmp_path):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init"], ["add", "."], ["commit", "-m", "Release"], ["tag", "v1.0.0"]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    vendor = source.rename(tmp_path / "vendor")
    plan = replace(PLAN, release=Release(vendor.as_uri(), "v1.0.0"))
    assert builder.build(plan, None, "").read_text().startswith("code")
    with pytest.raises(NotRun, match=r"v2\.0\.0 could not be fetched.*--source"):
        builder.build(replace(plan, release=Release(vendor.as_uri(), "v2.0.0")), None, "")


def publish(tmp_path: Path, content: str) -> record.Runtime:
    product = tmp_path / "library.so"
    product.write_text(content)
    described = record.RuntimeRecord(
        format="onnx",
        runtime="ONNX Runtime",
        version="1.21.0",
        target="host",
        library=product.name,
        sha256=sha256(product),
        library_bytes=1,
        download_bytes=1,
        manifest="",
        bundles=(record.Served(sha256="a"), record.Served(sha256="b")),
    )
    return record.publish(tmp_path / "out", product, described)


def test_a_manifest_is_verified_once_every_bundle_passed_on_that_very_library(tmp_path):
    built = publish(tmp_path, "one")
    assert sorted(file.name for file in built.path.iterdir()) == ["library.so", "runtime.json"]
    assert not record.mark_verified(built, "a", ["host"]).record.verified
    assert not record.mark_verified(built, "b", []).record.verified
    assert record.mark_verified(built, "b", ["host"]).record.verified
    assert publish(tmp_path, "one").record.verified
    assert not publish(tmp_path, "two").record.verified


def test_a_changed_library_is_refused(tmp_path):
    built = publish(tmp_path, "one")
    built.library.write_text("swapped")
    with pytest.raises(MobilepackError, match="not the library that was built"):
        record.open_runtime(built)


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/library.so").write_text("mine")
    with pytest.raises(MobilepackError, match="holds other files"):
        publish(tmp_path, "one")
    assert (tmp_path / "out/library.so").read_text() == "mine"
