"""The reduced ONNX Runtime, up to the compiler. test_runtime_built.py goes on from there."""

import hashlib
import zipfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import mobilepack
from mobilepack.core.errors import MobilepackError, NotRun
from mobilepack.devices.host import Host
from mobilepack.formats.onnx.reduce import kernels, sources, tree
from mobilepack.runtimes import exchange


class Mixed(torch.nn.Module):
    def forward(self, values, ids):
        return values.relu(), ids + 1, values > 0


@pytest.fixture(scope="module")
def bundle(tmp_path_factory, warm):
    samples = [
        (torch.randn(2, 3, generator=torch.Generator().manual_seed(n)), torch.arange(4) * n) for n in (1, 2)
    ]
    return mobilepack.build(
        Mixed(), samples, platform="android", out=tmp_path_factory.mktemp("runtime") / "mixed"
    )


def test_the_c_api_driver_agrees_with_the_eager_model(bundle, tmp_path):
    [library] = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.*")
    cases = list(bundle.cases())
    inputs = {case.name: case.inputs for case in cases}
    version = bundle.record.runtime_version
    exchange.write_job(
        tmp_path / "job", bundle.model_path, "onnx", version, inputs, list(cases[0].outputs), library=library
    )
    Host().run(tmp_path / "job", tmp_path)
    result = exchange.read_result(tmp_path)
    assert (result.error, result.runtime_version) == (None, onnxruntime.__version__)
    for case in cases:
        np.testing.assert_equal(exchange.read_outputs(tmp_path, result)[case.name], case.outputs)


def test_the_command_prints_a_plan_with_the_manifest(bundle, cli):
    printed = cli("runtime", bundle.path, "--target", "android-arm64", "--plan", "--json").json
    assert "Relu" in printed["script"]
    assert f"--branch=v{bundle.record.runtime_version}" in printed["script"]


def test_an_older_source_is_noted(bundle, tmp_path):
    (tmp_path / "VERSION_NUMBER").write_text("1.21.0")
    planned = mobilepack.runtime([bundle], target="host", source=tmp_path, plan=True)
    assert "this source is 1.21.0" in planned.script


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((), "--target"),
        (("--target", "toaster"), "android-arm64"),
        (("--target", "host", "--source", "nowhere"), "--prepare-source"),
    ],
)
def test_bad_options_exit_2_with_the_next_step(bundle, cli, words, message):
    done = cli("runtime", bundle.path, *words)
    assert done.status == 2
    assert message in done.err


def test_a_checkouts_dependencies_are_fetched_as_it_lists_them(tmp_path, monkeypatch):
    monkeypatch.setenv("MOBILEPACK_CACHE", str(tmp_path / "cache"))
    with zipfile.ZipFile(tmp_path / "part.zip", "w") as archive:
        archive.writestr("part-1.0/include/part.h", "header")
    (tmp_path / "cmake").mkdir()
    (tmp_path / "VERSION_NUMBER").write_text("1.21.0")

    def fetch(digest):
        rows = (
            f"{name};{tmp_path.as_uri()}/part.zip;{digest}\n" for name, _ in sources._DEPENDENCIES.values()
        )
        (tmp_path / "cmake/deps.txt").write_text("#Name;Url;SHA1\n" + "".join(rows))
        return sources.dependencies_in(tmp_path)

    folder = fetch(hashlib.sha1((tmp_path / "part.zip").read_bytes()).hexdigest())
    assert (folder / "eigen/include/part.h").read_text() == "header"
    with pytest.raises(NotRun, match="does not have the hash"):
        fetch("0" * 40)


def test_a_source_that_a_fix_does_not_fit_stops_the_build():
    with pytest.raises(MobilepackError, match="fix could not be applied"):
        tree.edited("onnxruntime/core/mlas/lib/softmax_kernel_neon_fp16.cpp", b"int changed;")


@pytest.fixture(scope="module")
def staged(debian_source, tmp_path_factory):
    work = tmp_path_factory.mktemp("staged")
    tree.stage(debian_source / "onnxruntime", debian_source, work)
    return work


def select(source, manifest, tmp_path):
    (tmp_path / "config").write_text(manifest)
    return kernels.select(source / "onnxruntime", tmp_path / "config", tmp_path)


@pytest.mark.rig
def test_every_kernel_is_found_in_a_file(debian_source, staged, tmp_path):
    selection = select(debian_source, "!no_ops_specified_means_all_ops_are_required\n", tmp_path)
    files = kernels.KernelFiles(staged, selection)
    preambles = "".join(files.unit(name).preamble for name in files.with_kernels())
    wanted = [kernel.name for kernel in selection.kernels if kernel.domain in ("ai.onnx", "com.microsoft")]
    assert len(wanted) > 1000
    assert [name for name in wanted if f"KEEP_{name} " not in preambles] == []


@pytest.mark.rig
def test_a_manifest_selects_its_files_and_types(debian_source, staged, tmp_path):
    manifest = 'ai.onnx;13;Transpose{"inputs": {"0": ["float"]}},Softmax{"inputs": {"0": ["float"]}}\n'
    files = kernels.KernelFiles(staged, select(debian_source, manifest, tmp_path))
    units = {Path(name).name: files.unit(name) for name in files.with_kernels()}
    assert set(units) == {"transpose.cc", "softmax.cc"}
    assert "Transpose, Input, 0, float)" in units["transpose.cc"].preamble
    assert "Transpose" not in units["softmax.cc"].preamble
    assert "double" not in units["softmax.cc"].preamble
    called = ["onnxruntime::common::Status onnxruntime::SoftmaxCPU<float>(unsigned long, float const*)"]
    assert [Path(name).name for name in files.defining(called)] == ["softmax_shared.cc"]


@pytest.mark.rig
def test_an_operator_newer_than_the_source_is_named(debian_source, tmp_path):
    manifest = "ai.onnx;14;Relu\nai.onnx;23;Reshape,RMSNormalization\n"
    assert kernels.unserved(manifest, select(debian_source, manifest, tmp_path).kernels) == [
        "ai.onnx Reshape (opset 23)",
        "ai.onnx RMSNormalization (opset 23)",
    ]
