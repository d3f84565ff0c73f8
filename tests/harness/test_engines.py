"""The engines other than ONNX Runtime's, on the runtimes that can be had."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from mobilepack import devices
from mobilepack.runtimes.exchange import read_outputs, read_result, write_job
from mobilepack.runtimes.mobile import swift_sources
from tests.harness.rig import swift
from tests.harness.rig.built import built
from tests.harness.rig.models import run_on
from tests.harness.rig.trixie import run_inside

pytestmark = pytest.mark.rig

LITE_INPUTS = {
    "image": np.arange(2 * 2 * 4 * 3, dtype="uint8").reshape(2, 2, 4, 3) * 5,
    "ids": np.array([2**40, -3]),
    "mask": np.array([[1, -1]], "int32"),
}
LITE_OUTPUTS = {
    "channels_last": LITE_INPUTS["image"].transpose(0, 3, 1, 2).astype("float32"),
    "next": LITE_INPUTS["ids"] + 1,
    "same": LITE_INPUTS["mask"],
    "total": np.array(LITE_INPUTS["image"].sum(), "float32"),
    "none": np.zeros(0, "int64"),
}


@pytest.fixture(scope="module")
def lite_model(tmp_path_factory):
    import torch

    class Mixed(torch.nn.Module):
        def forward(self, image, ids, mask):
            return image.permute(0, 3, 1, 2).float(), ids + 1, mask, image.float().sum(), ids[:0]

    path = tmp_path_factory.mktemp("lite") / "model.ptl"
    torch.jit.script(Mixed())._save_for_lite_interpreter(str(path))
    return path


def assert_same(outputs, wanted) -> None:
    assert list(outputs) == list(wanted)
    for name, array in wanted.items():
        np.testing.assert_array_equal(outputs[name], array, strict=True)


def test_pytorch_lite_on_android(rig, lite_model, tmp_path):
    rig.teach("lite", "1.12.2")
    outputs, result = run_on(
        devices.find("android")[0], tmp_path, lite_model, LITE_INPUTS, LITE_OUTPUTS, "lite", "1.12.2"
    )
    assert result.status == "ok", result.error
    assert_same(outputs, LITE_OUTPUTS)


def test_pytorch_lite_in_swift(lite_model, tmp_path):
    """The pod has no Linux build, so the bridge is linked to the installed wheel's libtorch, which has the same API."""
    import torch

    libtorch = Path(torch.__file__).parent
    sources = swift_sources("Runtime", "Harness", "Command", "Engines/lite")
    [bridge] = [file for file in sources if file.suffix == ".cpp"]

    def build(folder: Path) -> None:
        options = ["-std=c++20", "-w", "-fPIC", "-c", f"-I{libtorch}/include"]
        subprocess.run(["g++", *options, bridge, "-o", folder / "bridge.o"], check=True)
        linking = [
            *swift.link(libtorch / "lib", "torch_cpu", "c10", "stdc++"),
            "-Xlinker",
            "--allow-shlib-undefined",
        ]
        options = ["-DLITE", "-import-objc-header", bridge.with_suffix(".h"), folder / "bridge.o", *linking]
        swift.swiftc(
            folder, [file for file in sources if file.suffix == ".swift"], *options, visible=[libtorch.parent]
        )

    folder = built(f"swift-lite-{torch.__version__}", sources, build)
    job = write_job(tmp_path / "job", lite_model, "lite", "1.13.1", {"only": LITE_INPUTS}, LITE_OUTPUTS)
    command = [
        "env",
        f"LD_LIBRARY_PATH={libtorch}/lib",
        folder / "program",
        tmp_path / "job",
        tmp_path / "result",
    ]
    run_inside([folder, tmp_path, lite_model.parent, libtorch.parent], *command)
    result = read_result(tmp_path / "result", job)
    assert result.status == "ok", result.error
    assert_same(read_outputs(tmp_path / "result", result)["only"], LITE_OUTPUTS)


def litert_model(path: Path) -> Path:
    """Signature (a, b) -> (difference, cast): stored in the opposite order, under other names, with a dynamic axis."""
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    def table(kind, **fields):
        value = getattr(schema, f"{kind}T")()
        vars(value).update(fields)
        return value

    types = [schema.TensorType.FLOAT32] * 3 + [schema.TensorType.INT64]
    tensors = [
        table("Tensor", name=f"t{n}", shape=[1], shapeSignature=[-1], type=t) for n, t in enumerate(types)
    ]
    operators = [
        table("Operator", opcodeIndex=0, inputs=[1, 0], outputs=[2]),
        table("Operator", opcodeIndex=1, inputs=[2], outputs=[3]),
    ]
    codes = (schema.BuiltinOperator.SUB, schema.BuiltinOperator.CAST)
    ends = [
        table("TensorMap", name=name, tensorIndex=n)
        for n, name in enumerate(["b", "a", "difference", "cast"])
    ]
    model = table(
        "Model",
        version=3,
        buffers=[table("Buffer")],
        operatorCodes=[table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=code) for code in codes],
        subgraphs=[table("SubGraph", tensors=tensors, inputs=[0, 1], outputs=[3, 2], operators=operators)],
        signatureDefs=[
            table("SignatureDef", signatureKey="serving_default", inputs=ends[:2], outputs=ends[2:])
        ],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    return path


def test_litert_on_android(rig, tmp_path):
    rig.teach("litert", "2.3.0")
    inputs = {"a": np.array([5, 7, 9], "float32"), "b": np.array([1, 0.5, 10], "float32")}
    wanted = {"difference": np.array([4, 6.5, -1], "float32"), "cast": np.array([4, 6, -1])}
    model = litert_model(tmp_path / "model.tflite")
    outputs, result = run_on(devices.find("android")[0], tmp_path, model, inputs, wanted, "litert", "2.3.0")
    assert result.status == "ok", result.error
    assert_same(outputs, wanted)
