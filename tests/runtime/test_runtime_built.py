"""Real builds of ONNX Runtime 1.21 from Debian's source. Run with: pytest -m long tests/runtime"""

import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

import mobilepack
from mobilepack.devices.host import Host
from mobilepack.formats.onnx.reduce import package
from mobilepack.runtimes import exchange, tools
from mobilepack.runtimes.alignment import check_pages
from mobilepack.runtimes.record import open_runtime
from mobilepack.runtimes.targets import host_slice

pytestmark = pytest.mark.long

JAVA = """
import ai.onnxruntime.*;
import java.util.*;
class Check {
  public static void main(String[] arguments) throws Exception {
    OrtEnvironment environment = OrtEnvironment.getEnvironment();
    try (OrtSession session = environment.createSession(arguments[0], new OrtSession.SessionOptions())) {
      Map<String, OnnxTensor> inputs = new HashMap<>();
      float value = 0;
      for (String name : session.getInputInfo().keySet()) {
        float[] row = new float[9];
        Arrays.fill(row, ++value);
        inputs.put(name, OnnxTensor.createTensor(environment, new float[][] {row}));
      }
      try (OrtSession.Result result = session.run(inputs)) {
        for (var output : result) System.out.println(((float[][]) output.getValue().getValue())[0][0]);
      }
    }
  }
}
"""


class Extremes(torch.nn.Module):
    def forward(self, left, right):
        return torch.maximum(left, right), torch.minimum(left, right)


class OneMore(Extremes):
    def forward(self, left, right):
        return super().forward(left.sigmoid(), right)


def build(model, out):
    generator = torch.Generator().manual_seed(0)
    samples = [tuple(torch.randn(2, 1, 9, generator=generator)) for _ in range(2)]
    return mobilepack.build(model, samples, platform="android", runtime_version="1.21.0", out=out)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return build(Extremes(), tmp_path_factory.mktemp("built") / "extremes")


@pytest.fixture
def host(bundle, debian_source, tmp_path):
    return mobilepack.runtime(bundle, target="host", source=debian_source, out=tmp_path / "host")


def test_only_verification_marks_the_manifest(bundle, host):
    assert not host.record.verified
    assert mobilepack.verify(bundle, device="host", runtime=host).status == "passed"
    assert open_runtime(host).record.verified


def test_a_library_that_lacks_one_operator_fails_verification_and_names_it(host, tmp_path):
    with pytest.raises(mobilepack.CheckFailed, match="Sigmoid"):
        mobilepack.verify(build(OneMore(), tmp_path / "more"), device="host", runtime=host)
    assert not open_runtime(host).record.verified


def test_min_and_max_keep_nan(bundle, host, tmp_path):
    # Nine values, so that both the vector loop and its scalar tail see a NaN on each side.
    left = np.float32([[np.nan, 1, 2, 3, np.nan, 5, 6, 7, np.nan]])
    right = np.float32([[0, np.nan, 9, 0, 0, np.nan, 9, 0, 1]])
    cases = {"one": {"left": left, "right": right}, "other": {"left": right, "right": left}}
    exchange.write_job(
        tmp_path / "job", bundle.model_path, "onnx", "1.21.0", cases, ["max", "min"], library=host.library
    )
    Host().run(tmp_path / "job", tmp_path)
    outputs = exchange.read_outputs(tmp_path, exchange.read_result(tmp_path))
    expected = {"max": np.maximum(left, right), "min": np.minimum(left, right)}
    np.testing.assert_equal(outputs, {"one": expected, "other": expected})


def test_the_aars_java_binding_drives_the_library(bundle, host, debian_source, tmp_path, monkeypatch):
    """With this machine's compiler in the NDK's place: the packaging and the binding are the same."""
    include = Path(tools.which("javac")).resolve().parents[1] / "include"
    monkeypatch.setenv("CPATH", f"{include}:{include}/linux")
    package.aar(
        debian_source / "onnxruntime", {host_slice(): host.library}, tmp_path / "java", tmp_path / "a.aar"
    )
    check_pages(tmp_path / "a.aar")
    zipfile.ZipFile(tmp_path / "a.aar").extractall(tmp_path)
    (tmp_path / "Check.java").write_text(JAVA)
    native = f"-Donnxruntime.native.path={tmp_path}/jni/{host_slice().name}"
    command = ["java", native, "-cp", "classes.jar", "Check.java", bundle.model_path]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).split() == ["2.0", "1.0"]


def test_the_arm_library_runs_on_an_old_core(bundle, debian_source, tmp_path):
    built = mobilepack.runtime(bundle, target="linux-arm64", source=debian_source, out=tmp_path / "arm")
    check_pages(built.library)
    assert built.record.library_bytes < 560_000
    assert mobilepack.verify(bundle, device="arm64:cortex-a53", runtime=built).status == "passed"


def test_a_kernel_that_borrows_another_operators_template_links(debian_source, tmp_path):
    """Resize runs Upsample's code, which only Upsample's own kernels instantiate."""
    samples = [(torch.randn(1, 2, 3, 3, generator=torch.Generator().manual_seed(n)),) for n in (1, 2)]
    model = torch.nn.Upsample(scale_factor=2, mode="bilinear")
    bundle = mobilepack.build(
        model, samples, platform="android", runtime_version="1.21.0", out=tmp_path / "net"
    )
    built = mobilepack.runtime(bundle, target="host", source=debian_source, out=tmp_path / "host")
    assert mobilepack.verify(bundle, device="host", runtime=built).status == "passed"
