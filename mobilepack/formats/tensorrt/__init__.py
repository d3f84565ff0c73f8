"""TensorRT on Jetson: ONNX that the chosen release reads. See docs/formats/tensorrt.md."""

from mobilepack.core.protocols import Format, Pin
from mobilepack.formats.tensorrt.releases import release

POSTPROCESS_FILE = "app/postprocess.onnx"
"""The part of a split model that TensorRT cannot run, relative to the bundle."""
SCRIPT_FILE = "app/run_on_board.py"


def pin(version: str) -> Pin:
    """An engine needs the board's own GPU, so the host checks the ONNX, on ONNX Runtime."""
    release(version)
    return Pin(("onnxruntime>=1.32", "numpy"))


FORMAT = Format(
    name="tensorrt",
    suffix=".onnx",
    runtime="TensorRT",
    versions={"jetson": "8.2"},
    pin=pin,
    routes=("export", "script", "trace", "onnx", "padded"),
    manifest_file="tensorrt_ops.txt",
    native_hosts=(),
    default_for=("jetson",),
    warnings={
        "jetson": "TensorRT engine: not run. Only the ONNX was checked, on ONNX Runtime. On the board, "
        f"`python3 {SCRIPT_FILE}` builds the engine and writes its outputs for `mobilepack compare`."
    },
)
