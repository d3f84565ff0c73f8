"""A private, edited copy of the source, so that the user's folders are never written to."""

from pathlib import Path

from mobilepack.core.errors import MobilepackError
from mobilepack.core.process import run_tool
from mobilepack.formats.onnx.reduce.edits import EDITS
from mobilepack.formats.onnx.reduce.sources import version_of
from mobilepack.runtimes.ninja import write_if_changed

_COPIED = (
    "include/onnxruntime/core",
    *(f"onnxruntime/core/{part}" for part in ("common", "flatbuffers", "framework", "graph", "mlas")),
    *(f"onnxruntime/core/{part}" for part in ("optimizer", "platform", "providers", "quantization")),
    *("onnxruntime/core/session", "onnxruntime/core/util", "onnxruntime/contrib_ops/cpu", "onnxruntime/lora"),
)
_CODE = {".h", ".cc", ".cpp", ".inc", ".S", ".mm"}
_PROTOS = ("onnx/onnx-ml.proto", "onnx/onnx-operators-ml.proto", "onnx/onnx-data.proto")


def stage(checkout: Path, dependencies: Path, work: Path) -> None:
    """Bring `src/` (the edited copy), `deps/` (a link) and `gen/` in `work` up to date."""
    for folder in _COPIED:
        for file in (checkout / folder).rglob("*"):
            if file.suffix in _CODE:
                name = file.relative_to(checkout).as_posix()
                write_if_changed(work / "src" / name, edited(name, file.read_bytes()))
    (work / "deps").unlink(missing_ok=True)
    (work / "deps").symlink_to(dependencies)
    for header in Path(__file__).parent.glob("*.h"):
        write_if_changed(work / "gen" / header.name, header.read_bytes())
    config = f'#define ORT_VERSION "{version_of(checkout)}"\n#define ORT_BUILD_INFO "reduced by mobilepack"\n'
    write_if_changed(work / "gen/onnxruntime_config.h", config.encode())
    (work / "protoc").mkdir(exist_ok=True)
    run_tool(["protoc", "-Ideps/onnx", "--cpp_out=protoc", *_PROTOS], cwd=work, failure="protoc failed")
    for file in (work / "protoc/onnx").iterdir():
        name = f"onnx/{file.name}"
        write_if_changed(work / "gen" / name, edited(name, file.read_bytes()))


def edited(name: str, content: bytes) -> bytes:
    for edit in EDITS:
        if edit.path == name:
            changed = edit.apply(content.decode())
            if changed is None:
                raise MobilepackError(
                    f"{name} is not as ONNX Runtime 1.21 released it, so a fix could not be applied. "
                    "Prepare a fresh folder with `mobilepack runtime --prepare-source DIR`."
                )
            content = changed.encode()
    return content
