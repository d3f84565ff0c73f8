"""The board script on a stand-in for TensorRT and CUDA, which need a GPU. This proves its plumbing, not an engine."""

import ast
import ctypes
import enum
import runpy
import sys
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import mobilepack
from mobilepack.formats.tensorrt import SCRIPT_FILE

DataType = enum.Enum("DataType", "FLOAT INT32 INT64 BOOL")


class Cuda:
    """Device memory is host memory."""

    def __init__(self):
        self.blocks = []

    def cudaMalloc(self, pointer, size):
        self.blocks.append(ctypes.create_string_buffer(size.value))
        pointer._obj.value = ctypes.addressof(self.blocks[-1])

    def cudaMemcpy(self, target, source, size, direction):
        assert (target if direction == 1 else source).value in map(ctypes.addressof, self.blocks)
        ctypes.memmove(target, source, size.value)

    def cudaFree(self, pointer): ...
    def cudaDeviceSynchronize(self): ...


def engine_of(plan, major):
    """An engine with only the calls that its release has, computing on ONNX Runtime."""
    session = onnxruntime.InferenceSession(plan)
    inputs = [value.name for value in session.get_inputs()]
    values = {value.name: value for value in (*session.get_inputs(), *session.get_outputs())}
    names, addresses, allocators = list(values), {}, {}
    shapes = {name: [size if isinstance(size, int) else -1 for size in values[name].shape] for name in names}

    def kind(name):
        return DataType[values[name].type[7:-1].upper()]

    def run():
        feed = {name: np.empty(shapes[name], np.float32) for name in inputs}
        for name, array in feed.items():
            ctypes.memmove(array.ctypes.data, addresses[name], array.nbytes)
        for name, array in zip(names[len(inputs) :], session.run(None, feed), strict=True):
            if name in allocators:
                addresses[name] = allocators[name].reallocate_output_async(name, 0, array.nbytes, 256, 0)
                allocators[name].notify_shape(name, array.shape)
            ctypes.memmove(addresses[name], array.ctypes.data, array.nbytes)
        return True

    def execute(bindings):
        addresses.update(zip(names, bindings, strict=True))
        return run()

    if major >= 10:
        context = SimpleNamespace(
            set_input_shape=shapes.__setitem__,
            get_tensor_shape=shapes.get,
            set_tensor_address=addresses.__setitem__,
            set_output_allocator=allocators.__setitem__,
            execute_async_v3=lambda stream: run(),
        )
        calls = {
            "num_io_tensors": len(names),
            "get_tensor_name": names.__getitem__,
            "get_tensor_dtype": kind,
            "get_tensor_mode": lambda name: "in" if name in inputs else "out",
        }
    else:
        context = SimpleNamespace(execute_v2=execute, get_binding_shape=lambda index: shapes[names[index]])
        context = (
            SimpleNamespace(execute=lambda batch, bindings: execute(bindings)) if major == 6 else context
        )
        calls = {
            "num_bindings": len(names),
            "get_binding_name": names.__getitem__,
            "binding_is_input": lambda index: index < len(inputs),
            "get_binding_dtype": lambda index: kind(names[index]),
            "get_binding_shape": lambda index: shapes[names[index]][major == 6 :],
        }
    return SimpleNamespace(**calls, create_execution_context=lambda: context)


def tensorrt(version):
    major = int(version.partition(".")[0])

    def create_network(flags):
        assert flags == (major == 8)
        return SimpleNamespace()

    def parser(network, logger):
        return SimpleNamespace(parse=lambda data: vars(network).setdefault("plan", data))

    builder = SimpleNamespace(create_network=create_network)
    if major == 6:
        builder.build_cuda_engine = lambda network: SimpleNamespace(serialize=lambda: network.plan)
    else:
        builder.create_builder_config = lambda: SimpleNamespace(clear_flag=lambda flag: None)
        builder.build_serialized_network = lambda network, config: network.plan
    return SimpleNamespace(
        __version__=version,
        Logger=type("Logger", (int,), {"WARNING": 2}),
        init_libnvinfer_plugins=lambda logger, namespace: True,
        Builder=lambda logger: builder,
        BuilderFlag=SimpleNamespace(TF32=7),
        NetworkDefinitionCreationFlag=SimpleNamespace(**({"EXPLICIT_BATCH": 0} if major < 10 else {})),
        OnnxParser=parser,
        Runtime=lambda logger: SimpleNamespace(deserialize_cuda_engine=lambda plan: engine_of(plan, major)),
        TensorIOMode=SimpleNamespace(OUTPUT="out"),
        IOutputAllocator=object,
    )


class Finder(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3)

    def forward(self, image):
        scores = self.conv(image[None]).flatten()
        return scores[scores > 0], scores


@pytest.mark.parametrize("version", ["6.0.1", "8.2.1", "11.0.0"])
def test_the_boards_dump_passes_compare(version, tmp_path, monkeypatch, warm):
    torch.manual_seed(0)
    samples = [(torch.randn(3, 5, 5),) for _ in range(2)]
    bundle = mobilepack.build(
        Finder(), samples, platform="jetson", runtime_version=version, out=tmp_path / "b"
    )
    assert any("engine: not run" in note for note in bundle.record.notes)
    assert [check.place for check in bundle.record.checks] == ["evaluated"]

    script = bundle.path / SCRIPT_FILE
    ast.parse(script.read_text(), feature_version=(3, 6))
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "tensorrt", tensorrt(version))
        patch.setattr(ctypes, "CDLL", lambda name: Cuda())
        patch.setattr(sys, "argv", [str(script), "-o", str(tmp_path / "result")])
        runpy.run_path(str(script), run_name="__main__")
    comparison = mobilepack.compare(bundle.path, tmp_path / "result")
    assert comparison.status == "passed"
    assert len(comparison.cases) == len(bundle.record.cases)
