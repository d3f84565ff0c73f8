import inspect
import subprocess
import sys

import pytest

import mobilepack
from mobilepack.cli.main import COMMANDS
from tests.conftest import DIGITS

FRAMEWORKS = {"torch", "onnx", "onnxruntime", "coremltools", "transformers"}


def imported_by(*words):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "mobilepack", *words], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-500:]
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_help_and_run_import_no_framework(digits_bundle):
    assert not imported_by("--help") & {*FRAMEWORKS, "numpy", "pydantic"}
    assert not imported_by("run", digits_bundle, DIGITS / "samples" / "1_0.png") & FRAMEWORKS


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_its_function_with_the_same_options(name):
    options = set(inspect.signature(sys.modules[f"mobilepack.cli.{name}"].command).parameters)
    assert options - {"json", "markdown", "prepare_source"} <= set(
        inspect.signature(getattr(mobilepack, name)).parameters
    )


def test_an_error_is_one_json_document_and_no_traceback(cli, tmp_path):
    finished = cli("verify", tmp_path, "--json")
    assert (
        finished.status == 2 and "not a bundle" in finished.json["error"] and "Traceback" not in finished.err
    )
    assert "Traceback" in cli("verify", tmp_path, "--debug").err


def test_doctor_lists_every_format(cli, monkeypatch, tmp_path):
    for name in ("PATH", "ANDROID_HOME", "ANDROID_SDK_ROOT", "HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    found = {(one["kind"], one["name"]): one for one in cli("doctor", "--json").json["findings"]}
    assert found["format", "onnx"]["found"] and "platform-tools" in found["tool", "adb"]["detail"]


def test_a_bundle_from_a_later_release_is_refused(digits_bundle, cli):
    record = digits_bundle / "bundle.json"
    record.write_text(record.read_text().replace('"format_version": 1', '"format_version": 2'))
    assert "Upgrade mobilepack" in cli("verify", digits_bundle).err
