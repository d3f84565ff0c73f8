"""`inspect` on files that the vendors' own tools wrote."""

import io
import random
import re
import shutil
import subprocess
import sys
import types
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from mobilepack import MobilepackError, inspect
from tests.sizing import apps
from tests.sizing.apps import write

pytestmark = pytest.mark.filterwarnings("ignore")
EXAMPLE = (torch.ones(1, 64),)
WEIGHT_BYTES = 64 * 48 * 4


def net() -> torch.nn.Module:
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(64, 48), torch.nn.GELU()).eval()


def ort(path: Path) -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(path)
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.add_session_config_entry("session.save_model_format", "ORT")
    plain_onnx(buffer := io.BytesIO())
    onnxruntime.InferenceSession(buffer.getvalue(), options, providers=["CPUExecutionProvider"])


def plain_onnx(path) -> None:
    torch.onnx.export(net(), EXAMPLE, path, dynamo=False, opset_version=20, input_names=["x"])


def tflite(path: Path) -> None:
    """Through LiteRT's generated writer: its converter takes a quarter of a minute to import."""
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    def made(kind: str, **fields):
        vars(value := getattr(schema, f"{kind}T")()).update(fields)
        return value

    tensors = [
        made("Tensor", name=name, shape=shape, buffer=n == 1)
        for n, (name, shape) in enumerate([("x", [1, 64]), ("w", [48, 64]), ("y", [1, 48])])
    ]
    data = [b"", bytes(WEIGHT_BYTES), b"2.16.0".ljust(16, b"\0")]
    model = made(
        "Model",
        version=3,
        operatorCodes=[made("OperatorCode", builtinCode=9, deprecatedBuiltinCode=9, version=5)],
        subgraphs=[
            made(
                "SubGraph",
                tensors=tensors,
                inputs=[0],
                outputs=[2],
                operators=[made("Operator", inputs=[0, 1], outputs=[2])],
            )
        ],
        buffers=[made("Buffer", data=np.frombuffer(each, np.uint8)) for each in data],
        metadata=[made("Metadata", name="min_runtime_version", buffer=2)],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())


def pte(path: Path) -> None:
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    lowered = to_edge_transform_and_lower(
        torch.export.export(net(), EXAMPLE), partitioner=[XnnpackPartitioner()]
    )
    path.write_bytes(lowered.to_executorch().buffer)


def coreml(path: Path, kind: str) -> None:
    import coremltools as ct
    from coremltools.converters.mil import Builder

    @Builder.program(input_specs=[Builder.TensorSpec((1, 64))])
    def program(x):
        return Builder.linear(x=x, weight=net()[0].weight.detach().numpy())

    options = (
        {"compute_precision": ct.precision.FLOAT32, "minimum_deployment_target": ct.target.iOS17}
        if kind == "mlprogram"
        else {}
    )
    saved = path.with_suffix(".mlpackage" if options else ".mlmodel")
    ct.convert(
        program, convert_to=kind, skip_model_load=True, pass_pipeline=ct.PassPipeline.EMPTY, **options
    ).save(saved)
    saved.rename(path)


def safetensors(path: Path) -> None:
    from safetensors.torch import save_file

    save_file(net().state_dict(), path)


def exported(path: Path) -> None:
    with path.open("wb") as stream:
        torch.export.save(torch.export.export(net(), EXAMPLE), stream)


# By the words that name each kind: how to write one, the oldest runtime that loads it, and one of its operators.
KINDS = {
    "(.onnx)": (plain_onnx, "1.17", "Gelu"),
    "(.ort)": (ort, "1.17", "Gelu"),
    "lite TorchScript": (
        lambda path: torch.jit.script(net())._save_for_lite_interpreter(str(path)),
        "1.12",
        "aten::gelu",
    ),
    "(.tflite)": (tflite, "2.16.0", "FULLY_CONNECTED v5"),
    "(.pte)": (pte, None, "backend XnnpackBackend"),
    "(.mlpackage)": (lambda path: coreml(path, "mlprogram"), "17", "linear"),
    "(.mlmodel)": (lambda path: coreml(path, "neuralnetwork"), "13", None),
    "TorchScript model, with no": (lambda path: torch.jit.script(net()).save(str(path)), None, "aten::gelu"),
    "(.pt2)": (exported, None, "aten.gelu.default"),
    "state dict": (lambda path: torch.save(net().state_dict(), path), None, None),
    "trainer checkpoint": (
        lambda path: torch.save(
            {"model": net().state_dict(), "epoch": 3}, path, _use_new_zipfile_serialization=False
        ),
        None,
        None,
    ),
    "pickled module": (lambda path: torch.save(net(), path), None, None),
    "safetensors": (safetensors, None, None),
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Each kind, under a name that gives nothing away."""
    made: dict[str, Path] = {}

    def save(kind: str) -> Path:
        if kind not in made:
            made[kind] = tmp_path_factory.mktemp("model") / "modèle 1.dat"
            KINDS[kind][0](made[kind])
        return made[kind]

    return save


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_is_named_and_read(saved, cli, kind):
    _, oldest, operator = KINDS[kind]
    found = inspect(saved(kind))
    assert kind in found.kind
    assert (found.layers[0].dtype, found.layers[0].bytes) == ("float32", WEIGHT_BYTES)
    assert sum(layer.bytes for layer in found.layers) == found.bytes
    assert (found.runtimes[0].oldest if found.runtimes else None) == oldest
    assert operator is None or operator in found.operators
    assert all("1x64:float32" in text or "Tensor" in text for text in found.inputs)
    done = cli("inspect", saved(kind))
    assert done.status == 0 and kind in done.out
    assert cli("inspect", saved(kind), "--json").json["kind"] == found.kind


def main_files(path: Path, copy: Path) -> list[Path]:
    if path.is_file():
        return [Path(shutil.copy(path, copy))]
    shutil.copytree(path, copy)
    return [file for file in copy.rglob("*") if file.suffix in (".mlmodel", ".bin")]


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_cut_short_says_so(saved, tmp_path, kind):
    for file in main_files(saved(kind), tmp_path / "copy"):
        whole = file.read_bytes()
        for share in (0.3, 0.6, 0.9, 0.99):
            file.write_bytes(whole[: int(share * len(whole))])
            with pytest.raises(MobilepackError, match=r"cut short.*again"):
                inspect(tmp_path / "copy")
        file.write_bytes(whole)


@pytest.mark.parametrize("kind", KINDS)
def test_a_corrupt_file_is_read_or_refused(saved, tmp_path, kind):
    draw, refused = random.Random(0), 0
    file = min(main_files(saved(kind), tmp_path / "copy"), key=lambda file: file.stat().st_size)
    whole = file.read_bytes()
    for _ in range(100):
        data = bytearray(whole)
        for _ in range(3):  # near the ends, where the structure is
            data[draw.choice((1, -1)) * draw.randrange(min(1500, len(data)))] = draw.randrange(256)
        file.write_bytes(data)
        try:
            inspect(tmp_path / "copy")
        except MobilepackError:
            refused += 1
    assert refused


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        (b"\xef\xbb\xbf\n<!DOCTYPE html><html>", "web page"),
        (b"", "empty"),
        (apps.noise(5000), "not a model file"),
        (apps.library(), "mobilepack size"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_only_stands_in_for_a_model(tmp_path, cli, data, words):
    done = cli("inspect", write(tmp_path / "model.ptl", data))
    assert done.status == 2 and words in done.err


@pytest.mark.parametrize(
    ("kind", "step"), [("state dict", "--weights"), ("TorchScript model, with no", "mobilepack build")]
)
def test_a_misnamed_ptl_cannot_load(saved, tmp_path, cli, kind, step):
    done = cli("inspect", shutil.copy(saved(kind), tmp_path / "model.PTL"))
    assert done.status == 2 and kind in done.err and step in done.err


@pytest.mark.parametrize(
    ("kind", "old", "needed"),
    [
        ("(.onnx)", "1.16.3", "1.17"),
        ("(.ort)", "1.16.3", "1.17"),
        ("lite TorchScript", "1.10.0", "1.12"),
        ("(.tflite)", "2.14", "2.16.0"),
        ("(.mlpackage)", "16", "17"),
    ],
)
def test_too_new_names_both_versions(saved, kind, old, needed):
    with pytest.raises(
        MobilepackError, match=f"too new for .* {re.escape(old)}: .* needs {re.escape(needed)} or later"
    ):
        inspect(saved(kind), runtime_version=old)
    assert inspect(saved(kind), runtime_version=needed).status == "readable"


def test_litert_numbers_are_not_compared_with_tensorflows(saved):
    assert "does not show" in inspect(saved("(.tflite)"), runtime_version="2.3.0").notes[0]


def test_an_operator_newer_than_the_lite_runtime(tmp_path):
    torch.jit.trace(torch.nn.RMSNorm(64), EXAMPLE)._save_for_lite_interpreter(
        str(path := tmp_path / "model.ptl")
    )
    assert inspect(path).runtimes[0].releases == "no release up to PyTorch Mobile 2.1"
    with pytest.raises(MobilepackError, match="aten::rms_norm"):
        inspect(path, runtime_version="2.1.0")
    runtime = apps.library(exports=("_ZN5torch3jit16_load_for_mobileEv",), rodata=b"\0aten::add\0")
    [problem] = apps.weighed(
        apps.apk(
            tmp_path, {"lib/arm64-v8a/a.so": runtime, "assets/m": path.read_bytes()}, stored=(".so", "/m")
        )
    ).problems
    assert "lacks its operators aten::rms_norm" in problem.message


class Touch:
    def __init__(self, path: Path) -> None:
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_pickle_is_never_executed_and_names_its_packages(tmp_path, monkeypatch):
    package = types.ModuleType("acme_models")
    package.Net = type("Net", (torch.nn.Linear,), {"__module__": "acme_models"})
    module = package.Net(2, 2)
    module.extra = Touch(tmp_path / "executed")
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "acme_models", package)
        torch.save(module, tmp_path / "net.pt")
    found = inspect(tmp_path / "net.pt")
    assert "acme_models.Net" in found.kind and "acme_models" in found.notes[0]
    assert not (tmp_path / "executed").exists()


def test_a_checkpoint_from_a_gpu_and_a_trainer(tmp_path):
    torch.save(
        {"state_dict": net().half().state_dict(), "pytorch-lightning_version": "2.4.0"},
        buffer := io.BytesIO(),
    )
    with zipfile.ZipFile(buffer) as source:
        files = {
            name: source.read(name).replace(b"X\3\0\0\0cpu", b"X\6\0\0\0cuda:0") for name in source.namelist()
        }
    found = inspect(write(tmp_path / "last.ckpt", apps.zipped(files)))
    assert (found.layers[0].name, found.layers[0].dtype) == ("state_dict.0.weight", "float16")
    assert found.writer.startswith("Lightning 2.4.0") and "cuda:0" in found.notes[0]


SAVE_TVM_WEIGHTS = """
import ctypes, importlib.metadata, sys
sys.modules["torch"] = None
import numpy, tvm_ffi
runtime = importlib.metadata.distribution("apache-tvm").locate_file("tvm/lib/libtvm_runtime.so")
ctypes.CDLL(str(runtime), ctypes.RTLD_GLOBAL)
weights = {"0": tvm_ffi.from_dlpack(numpy.ones((64, 48), "f4"))}
tvm_ffi.get_global_func("runtime.SaveParamsToFile")(weights, sys.argv[1])
"""


def test_a_tvm_library_and_its_weights_are_one_model(tmp_path):
    write(tmp_path / "android.so", apps.library(exports=("__tvm_ffi__library_bin", "__tvm_ffi_matmul")))
    # In a process of its own: TVM's libraries are loaded globally.
    subprocess.run([sys.executable, "-c", SAVE_TVM_WEIGHTS, tmp_path / "weights.bin"], check=True)
    found = inspect(tmp_path)
    assert (found.format, found.operators, found.weight_types) == (
        "tvm",
        {"matmul": 1},
        {"float32": WEIGHT_BYTES},
    )
