"""Python, Java and Swift, held to the same job and the same result."""

import json
import subprocess
import sys

import numpy as np
import pytest

from mobilepack import formats
from mobilepack.core.files import sha256
from mobilepack.devices.android import compiling
from mobilepack.devices.android.artifacts import fetch, jars
from mobilepack.runtimes.exchange import Job, read_job, read_outputs, read_result, write_job
from mobilepack.runtimes.session import worker_command
from tests.harness.rig import jvm, models, swift


def python(folder):
    return worker_command(sys.executable, formats.runner_path("onnx"))


def java(folder):
    harness = compiling.prepare("onnx", formats.part("onnx", "glue").android(models.ORT_VERSION))
    classes = [harness.folder / "classes.jar", *jars(harness.runtime, fetch(compiling.LIBRARIES))]
    return [*jvm.java(harness.runtime, classes), "mobilepack.harness.Main"]


HARNESSES = [pytest.param(java, marks=pytest.mark.rig), pytest.param(swift.harness, marks=pytest.mark.rig)]


def run(language, folder, edit=lambda job: None):
    job, result = models.vector_job(folder / "job"), folder / "result"
    result.mkdir()
    edit(job)
    return subprocess.run([*language(folder), job, result], capture_output=True, text=True), result


def arrays():
    pairs = zip(models.vector("job")["cases"][0]["inputs"], models.vector("tensors"), strict=True)
    return {e["name"]: np.array(t["values"], e["dtype"]).reshape(e["shape"]) for e, t in pairs}


def test_python_writes_the_job_of_the_vectors(tmp_path):
    wanted = Job.model_validate(models.vector("job"))
    (tmp_path / "model.onnx").touch()
    cases = {wanted.cases[0].name: arrays()}
    write_job(tmp_path / "job", tmp_path / "model.onnx", "onnx", "1.32.0", cases, wanted.outputs, repeats=3)
    assert read_job(tmp_path / "job").model_copy(update={"id": wanted.id, "model": wanted.model}) == wanted


@pytest.mark.parametrize("language", [python, *HARNESSES])
def test_the_result_is_that_of_the_vectors(language, tmp_path):
    done, folder = run(language, tmp_path)
    assert done.returncode == 0, done.stderr
    wanted, written = models.vector("result"), json.loads((folder / "result.json").read_bytes())
    if language is not java:  # these two run whichever release the installed wheel holds
        assert written["runtime_version"].startswith("1.")
        del wanted["runtime_version"]
    assert {field: written.get(field) for field in wanted} == wanted, written.get("error")
    result = read_result(folder, read_job(tmp_path / "job"))
    [outputs] = read_outputs(folder, result).values()
    for name, array in arrays().items():
        np.testing.assert_array_equal(outputs[f"{name}_out"], array, strict=True)
    assert result.model_sha256 == sha256(tmp_path / "job/model.onnx")
    assert 0 < result.timings_ms.median <= result.timings_ms.p90
    assert result.peak_memory_bytes > 10_000_000


@pytest.mark.parametrize("language", [python, *HARNESSES])
def test_a_refused_model_is_an_error_in_the_result(language, tmp_path):
    _, folder = run(language, tmp_path, lambda job: (job / "model.onnx").write_bytes(b"not a model"))
    result = read_result(folder, read_job(tmp_path / "job"))
    assert result.status == "error" and "protobuf" in result.error.lower()


@pytest.mark.parametrize("language", HARNESSES)
def test_a_damaged_input_is_not_blamed_on_the_model(language, tmp_path):
    done, folder = run(language, tmp_path, lambda job: (job / "inputs/0_1.bin").write_bytes(b"abc"))
    assert done.returncode == 3 and "'octets' (inputs/0_1.bin) was damaged" in done.stderr
    assert not (folder / "result.json").exists()


@pytest.mark.parametrize("language", HARNESSES)
def test_a_later_exchange_format_is_refused(language, tmp_path):
    later = json.dumps({**models.vector("job"), "exchange": 2})
    _, folder = run(language, tmp_path, lambda job: (job / "job.json").write_text(later))
    assert "exchange format 1, not 2" in read_result(folder).error


@pytest.mark.rig
def test_swift_hashes_a_package_as_python_does(tmp_path):
    def to_folder(job):
        (job / "model.onnx").unlink()
        for size, name in enumerate(
            ["Manifest.json", "Data/b/weights.bin", "Data/a.mlmodel", "Data-x"], start=54
        ):
            (job / "model.onnx" / name).parent.mkdir(parents=True, exist_ok=True)
            (job / "model.onnx" / name).write_bytes(bytes(range(size)))

    _, folder = run(swift.harness, tmp_path, to_folder)
    assert read_result(folder).model_sha256 == sha256(tmp_path / "job/model.onnx")
