"""Which formats a build makes, for which runtime versions, and where."""

import contextlib
import re
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from mobilepack import formats
from mobilepack.bundle.staging import Stage
from mobilepack.core.errors import MobilepackError
from mobilepack.core.protocols import Format
from mobilepack.source.config import Options, model_name
from mobilepack.source.identify import identify

_TOOLS = (
    "mobilepack",
    "torch",
    "torchvision",
    "timm",
    "transformers",
    "numpy",
    "pillow",
    "onnx",
    "onnxscript",
    "onnxruntime",
    "coremltools",
    "executorch",
    "litert-torch",
    "apache-tvm",
)
_FILE_ROUTES = {"onnx": {"onnx"}, "torchscript": {"script", "trace"}, "lite": {"script", "trace"}}


@dataclass(frozen=True, eq=False)
class Target:
    format: Format
    version: str
    stage: Stage


def chosen_formats(options: Options) -> list[Format]:
    serving = [format for format in formats.every() if options.platform in format.versions]
    if options.runtime_version and (len(options.format) > 1 or "auto" in options.format):
        raise MobilepackError(
            "--runtime-version is the version of one format's runtime. Pass one --format with it."
        )
    if options.format == ("auto",):
        return [f for f in serving if not problem(f, options)] or _default(serving, options)
    chosen = [formats.get(name) for name in options.format] or _default(serving, options)
    if stray := [format.name for format in chosen if format not in serving]:
        raise MobilepackError(
            f"The format {stray[0]} is not for {options.platform}. Use one of: {', '.join(f.name for f in serving)}."
        )
    return chosen


def problem(format: Format, options: Options) -> MobilepackError | None:
    """Why a format cannot be built, as far as can be told before the model is loaded."""
    if hint := formats.install_hint(format):
        return MobilepackError(
            f"The format {format.name} needs mobilepack[{format.extra}]. Install it: {hint}"
        )
    serving = [other for other in formats.every() if options.platform in other.versions]
    if options.optimize and not formats.has_part(format.name, "lowering"):
        able = (
            ", ".join(other.name for other in serving if formats.has_part(other.name, "lowering")) or "none"
        )
        return MobilepackError(
            f"--optimize does not reach {format.name}. On {options.platform} it reaches: {able}."
        )
    if (
        isinstance(options.model, str | Path)
        and Path(options.model).is_file()
        and Path(options.model).suffix != ".py"
    ):
        identity = identify(Path(options.model))
        if routes := _FILE_ROUTES.get(identity.kind):
            able = ", ".join(other.name for other in serving if routes & set(other.routes))
            if options.optimize or not routes & set(format.routes):
                what = "--optimize" if options.optimize else f"the format {format.name}"
                return MobilepackError(
                    f"{options.model} is {identity.description}, which does not reach {what}. These formats work, "
                    f"without --optimize: {able}. For the rest, build from the model's code or a .pt2 file."
                )
    try:
        format.pin(version_for(format, options))
    except MobilepackError as error:
        return error
    return None


def version_for(format: Format, options: Options) -> str:
    return options.runtime_version or format.versions[options.platform]


def destination(options: Options, label: str) -> Path:
    """`label` is a format's name, or "auto"."""
    if options.out:
        return options.out / label if len(options.format) > 1 else options.out
    name = re.sub(r"[^\w.-]+", "_", model_name(options)).strip(".")[:60] or "model"
    return Path("dist", name, f"{options.platform}-{label}")


def tool_versions() -> dict[str, str]:
    versions = {}
    for tool in _TOOLS:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[tool] = metadata.version(tool)
    return versions


def _default(serving: list[Format], options: Options) -> list[Format]:
    return [format for format in serving if options.platform in format.default_for]
