"""Build this bundle's TensorRT engine on the board, and run the bundle's test cases through it.

    python3 app/run_on_board.py [--fp16] [-o board-result]

Copy the result folder back, then run `mobilepack compare BUNDLE board-result`. The folder also holds the engine,
for your app. Needs Python 3.6 or later with NumPy and TensorRT 6 or later, all part of JetPack, and onnxruntime
if the bundle has app/postprocess.onnx.
"""

# JetPack 4 has Python 3.6, so annotations are strings and nothing newer is used.

import argparse
import ctypes
import hashlib
import json
import os
import platform
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

WORKSPACE_BYTES = 1 << 28  # a Nano has 2 GB in all
TO_DEVICE, TO_HOST = 1, 2
REPEATS = 20


class Memory:
    """Buffers on the GPU by name, through the CUDA runtime itself: JetPack has no PyCUDA."""

    def __init__(self) -> None:
        installed = Path("/usr/local/cuda/lib64/libcudart.so")
        self.cuda = ctypes.CDLL(str(installed) if installed.exists() else installed.name)
        self.buffers = {}  # type: dict[str, tuple[int, int]]

    def call(self, function: str, *arguments: Any) -> None:
        status = getattr(self.cuda, function)(*arguments)
        if status:
            sys.exit(f"{function} failed with CUDA error {status}. Stop other GPU programs, and try again.")

    def reserve(self, name: str, size: int) -> int:
        address, room = self.buffers.get(name, (0, -1))
        if size > room:
            self.call("cudaFree", ctypes.c_void_p(address))
            pointer = ctypes.c_void_p()
            self.call("cudaMalloc", ctypes.byref(pointer), ctypes.c_size_t(max(size, 1)))
            self.buffers[name] = (pointer.value or 0, size)
        return self.buffers[name][0]

    def copy(self, name: str, array: Any, direction: int) -> None:
        ends = [ctypes.c_void_p(self.reserve(name, array.nbytes)), ctypes.c_void_p(array.ctypes.data)]
        target, source = ends if direction == TO_DEVICE else ends[::-1]
        self.call("cudaMemcpy", target, source, ctypes.c_size_t(array.nbytes), direction)


def version_of(trt: Any) -> "tuple[int, ...]":
    return tuple(int(part) for part in trt.__version__.split(".")[:2])


def build(trt: Any, logger: Any, model: Path, signature: Any, batch: int, fp16: bool) -> bytes:
    version, builder = version_of(trt), trt.Builder(logger)
    explicit = (7,) <= version < (10,)  # 6 has an implicit batch, and from 10 on there is no choice
    network = builder.create_network(
        1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH) if explicit else 0
    )
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(model.read_bytes()):
        errors = "\n".join(str(parser.get_error(index).desc()) for index in range(parser.num_errors))
        sys.exit(
            f"{errors}\nTensorRT refused the model. Build it with --runtime-version {version[0]}.{version[1]}."
        )

    if version < (7,):
        builder.max_batch_size, builder.max_workspace_size, builder.fp16_mode = batch, WORKSPACE_BYTES, fp16
        engine = builder.build_cuda_engine(network)
        plan = None if engine is None else engine.serialize()
    elif version < (8,):
        engine = builder.build_engine(network, config_of(trt, builder, network, signature, fp16))
        plan = None if engine is None else engine.serialize()
    else:
        plan = builder.build_serialized_network(network, config_of(trt, builder, network, signature, fp16))
    if plan is None:
        sys.exit("TensorRT could not build the engine. Its reasons are above.")
    return bytes(memoryview(plan))


def config_of(trt: Any, builder: Any, network: Any, signature: Any, fp16: bool) -> Any:
    config = builder.create_builder_config()
    if version_of(trt) < (8, 4):
        config.max_workspace_size = WORKSPACE_BYTES
    if hasattr(trt.BuilderFlag, "TF32"):  # on by default, with the precision of float16
        config.clear_flag(trt.BuilderFlag.TF32)
    if fp16:
        if not hasattr(trt.BuilderFlag, "FP16"):
            sys.exit("This TensorRT takes its precision from the model alone. Leave out --fp16.")
        config.set_flag(trt.BuilderFlag.FP16)
    if signature["axes"]:
        taken = {network.get_input(index).name for index in range(network.num_inputs)}
        config.add_optimization_profile(profile_of(builder, signature, taken))
    return config


def profile_of(builder: Any, signature: Any, taken: "set[str]") -> Any:
    """Each dynamic axis over its declared range, tuned for the largest size."""
    profile = builder.create_optimization_profile()
    for spec in signature["inputs"]:
        if spec["name"] in taken:
            low, high = (
                [signature["axes"][size][end] if isinstance(size, str) else size for size in spec["shape"]]
                for end in ("min", "max")
            )
            profile.set_shape(spec["name"], low, high, high)
    return profile


class Engine:
    """Call it with arrays by name; it returns the engine's outputs by name."""

    def __init__(self, trt: Any, logger: Any, plan: bytes, batch: int) -> None:
        self.trt, self.batch, self.memory = trt, batch, Memory()
        self.runtime = trt.Runtime(logger)
        self.engine = self.runtime.deserialize_cuda_engine(plan)
        self.context = self.engine.create_execution_context()
        self.found_shapes = {}  # type: dict[str, tuple[int, ...]]
        self.allocator = self.make_allocator() if version_of(trt) >= (8, 5) else None

    def __call__(self, values: "dict[str, Any]") -> "dict[str, Any]":
        outputs = self.run_by_name(values) if self.allocator else self.run_by_index(values)
        for name, array in outputs.items():
            self.memory.copy(name, array, TO_HOST)
        return outputs

    def dtype(self, kind: Any) -> Any:
        # Not trt.nptype, which before 8.6 uses a name that NumPy has dropped.
        name = str(kind).split(".")[-1].lower()
        return np.dtype({"float": "float32", "half": "float16"}.get(name, name))

    def run_by_index(self, values: "dict[str, Any]") -> "dict[str, Any]":
        engine, context, outputs = self.engine, self.context, {}
        implicit = version_of(self.trt) < (7,)
        names = [engine.get_binding_name(index) for index in range(engine.num_bindings)]
        for index, name in enumerate(names):
            if engine.binding_is_input(index):
                self.memory.copy(
                    name,
                    np.require(values[name], self.dtype(engine.get_binding_dtype(index)), "C"),
                    TO_DEVICE,
                )
                if -1 in tuple(engine.get_binding_shape(index)):
                    context.set_binding_shape(index, values[name].shape)
        for index, name in enumerate(names):
            if not engine.binding_is_input(index):
                shape = (
                    (self.batch, *engine.get_binding_shape(index))
                    if implicit
                    else context.get_binding_shape(index)
                )
                outputs[name] = np.empty(tuple(shape), self.dtype(engine.get_binding_dtype(index)))
                self.memory.reserve(name, outputs[name].nbytes)
        addresses = [self.memory.buffers[name][0] for name in names]
        self.require(context.execute(self.batch, addresses) if implicit else context.execute_v2(addresses))
        return outputs

    def run_by_name(self, values: "dict[str, Any]") -> "dict[str, Any]":
        engine, context = self.engine, self.context
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        types = {name: self.dtype(engine.get_tensor_dtype(name)) for name in names}
        outputs = [name for name in names if engine.get_tensor_mode(name) == self.trt.TensorIOMode.OUTPUT]
        for name in names:
            if name not in outputs:
                self.memory.copy(name, np.require(values[name], types[name], "C"), TO_DEVICE)
                context.set_input_shape(name, values[name].shape)
                context.set_tensor_address(name, self.memory.buffers[name][0])
        for name in outputs:
            shape = self.found_shapes[name] = tuple(context.get_tensor_shape(name))
            if -1 in shape:  # known only once it has run, as the number of detections is
                context.set_output_allocator(name, self.allocator)
            else:
                context.set_tensor_address(
                    name, self.memory.reserve(name, int(np.prod(shape)) * types[name].itemsize)
                )
        self.require(context.execute_async_v3(0))
        self.memory.call("cudaDeviceSynchronize")
        return {name: np.empty(self.found_shapes[name], types[name]) for name in outputs}

    def make_allocator(self) -> Any:
        methods = {
            "reallocate_output": lambda _, name, old, size, *rest: self.memory.reserve(name, size),
            "notify_shape": lambda _, name, shape: self.found_shapes.update({name: tuple(shape)}),
        }
        methods["reallocate_output_async"] = methods["reallocate_output"]
        return type("Allocator", (self.trt.IOutputAllocator,), methods)()

    def require(self, succeeded: bool) -> None:
        if not succeeded:
            sys.exit("The engine failed to run. TensorRT's reasons are above.")


def postprocessor(path: Path) -> Any:
    """A function from the engine's outputs and the model's inputs to the remaining outputs."""
    if not path.exists():
        return lambda values: {}
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except ImportError:
        sys.exit(f"{path.name} runs on ONNX Runtime. Install it: python3 -m pip install onnxruntime")
    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    names = [value.name for value in session.get_outputs()]

    def feed(value: Any, array: Any) -> Any:
        # The engine gives int32 for int64, and 6.0 may add axes of size one.
        element = value.type[len("tensor(") : -1]
        array = array.astype({"float": "float32", "double": "float64"}.get(element, element), copy=False)
        return array.reshape(value.shape) if all(isinstance(size, int) for size in value.shape) else array

    def run(values: "dict[str, Any]") -> "dict[str, Any]":
        results = session.run(names, {v.name: feed(v, values[v.name]) for v in session.get_inputs()})
        return {name: results[index] for index, name in enumerate(names)}

    return run


def read_inputs(file: Path, signature: Any) -> "dict[str, Any]":
    if not file.exists():
        sys.exit(f"{file} is missing. Copy the whole bundle to the board, with its test cases.")
    with np.load(str(file)) as arrays:
        return {
            spec["name"]: arrays["input/" + spec["name"]].astype(file_type(spec))
            for spec in signature["inputs"]
        }


def file_type(spec: Any) -> str:
    return str(spec.get("stored_dtype") or spec["dtype"])


def write_outputs(folder: Path, number: int, values: "dict[str, Any]", signature: Any) -> "list[Any]":
    written = []
    for index, spec in enumerate(signature["outputs"]):
        array, file = values[spec["name"]], f"outputs/{number}_{index}.bin"
        # TensorRT 6 keeps axes of size one after a fully connected layer.
        if [size for size in array.shape if size != 1] == [size for size in spec["shape"] if size != 1]:
            array = array.reshape(spec["shape"])
        (folder / file).write_bytes(array.tobytes())
        fields = {"name": spec["name"], "dtype": array.dtype.name, "shape": array.shape, "file": file}
        written.append({**fields, "sha256": hashlib.sha256(array.tobytes()).hexdigest()})
    return written


def main() -> None:
    options = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    options.add_argument("-o", "--out", type=Path, default=Path("board-result"), help="the result folder")
    options.add_argument("--fp16", action="store_true", help="allow float16: faster, and less exact")
    arguments = options.parse_args()
    try:
        import tensorrt as trt
    except ImportError:
        sys.exit("This Python has no TensorRT. Run the script on the board, with JetPack's own python3.")

    bundle, folder = Path(__file__).resolve().parent.parent, arguments.out
    record = json.loads((bundle / "bundle.json").read_text(encoding="utf-8"))
    signature, model = record["signature"], bundle / record["model_file"]
    cases = [(case["name"], read_inputs(bundle / case["file"], signature)) for case in record["cases"]]
    postprocess = postprocessor(bundle / "app" / "postprocess.onnx")
    (folder / "outputs").mkdir(parents=True, exist_ok=True)
    (folder / "result.json").write_text("")  # a run that fails must not leave an earlier one's result

    print("Building the engine. This can take several minutes.", file=sys.stderr)
    shape = signature["inputs"][0]["shape"]
    logger, batch = trt.Logger(trt.Logger.WARNING), shape[0] if len(shape) >= 4 else 1
    trt.init_libnvinfer_plugins(logger, "")  # before 8.6, instance normalization is one
    plan = build(trt, logger, model, signature, batch, arguments.fp16)
    (folder / "model.engine").write_bytes(plan)
    start = time.perf_counter()
    engine = Engine(trt, logger, plan, batch)
    times = [(time.perf_counter() - start) * 1000]

    def run(inputs: "dict[str, Any]") -> "dict[str, Any]":
        start = time.perf_counter()
        values = {**inputs, **engine(inputs)}
        values.update(postprocess(values))
        times.append((time.perf_counter() - start) * 1000)
        return values

    results = [
        {"name": name, "outputs": write_outputs(folder, number, run(inputs), signature)}
        for number, (name, inputs) in enumerate(cases)
    ]
    for _ in range(REPEATS):
        run(cases[0][1])
    median, p90 = np.percentile(times[-REPEATS:], [50, 90]).tolist()
    result = {
        "exchange": 1,
        "id": "board",
        "status": "ok",
        "model_sha256": hashlib.sha256(model.read_bytes()).hexdigest(),
        "runtime_version": trt.__version__,
        "device": {"machine": platform.machine(), "precision": "float16" if arguments.fp16 else "float32"},
        "timings_ms": {"load": times[0], "first_run": times[1], "median": median, "p90": p90},
        "cases": results,
    }
    (folder / "result.json").write_text(json.dumps(result, indent=1))
    print(f"Ran {len(cases)} cases; median {median:.1f} ms. Next: mobilepack compare BUNDLE {folder}")


if __name__ == "__main__":
    main()
