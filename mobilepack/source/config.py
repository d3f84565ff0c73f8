"""The options of a build, and mobilepack.toml, whose keys are their names. Imports no framework."""

import difflib
import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationError

from mobilepack.core.errors import MobilepackError
from mobilepack.core.recipe import ImageRecipe
from mobilepack.core.value import Value
from mobilepack.source.text import read_text

CONFIG_FILE = "mobilepack.toml"
RECIPE_EXAMPLE = """\
[image]
size = [224, 224]             # height and width of the model's input
fit = "crop"                  # or "stretch", or "letterbox"
resize = 256                  # for crop: the short side is scaled to this first
interpolation = "bilinear"    # or "bicubic", or "nearest"
channels = "RGB"              # or "BGR", or "L" for grey
mean = [0.485, 0.456, 0.406]  # the model sees (pixel / 255 - mean) / std
std = [0.229, 0.224, 0.225]
"""
_PATHS = ("weights", "samples", "labels", "sample_labels", "out")


def _words(value: Any) -> Any:
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list | tuple):
        return value
    return list(
        dict.fromkeys(word.strip().lower() for item in items for word in str(item).split(",") if word.strip())
    )


class Options(Value):
    """docs/reference.md describes each."""

    model: Any = None
    samples: Any = None
    platform: Literal["android", "ios", "jetson"]
    format: Annotated[tuple[str, ...], BeforeValidator(_words)] = ()
    weights: Path | None = None
    input: Annotated[
        tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
    ] = ()
    optimize: Literal["size", "speed"] | None = None
    max_drop: Annotated[float, Field(ge=0, le=100)] = 1.0
    sample_labels: Path | None = None
    metric: Any = None
    seed: Annotated[int, Field(ge=0, lt=1 << 32)] = 0
    runtime_version: Annotated[str, Field(pattern=r"^\d+(\.\d+){0,3}(\.post\d+)?$")] | None = None
    out: Path | None = None
    name: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    labels: Path | tuple[str, ...] | None = None
    image: ImageRecipe | None = None
    tokenizer: str | None = None
    tolerance: Annotated[float, Field(gt=0, lt=1)] = 1e-3
    timeout: Annotated[float, Field(gt=0)] = 1200
    extras: bool = False
    layers: bool = False
    report_photos: bool = False
    trust_pickle: bool = False
    skip_check: bool = False
    force: bool = False


def resolve(given: dict[str, Any], config: Path | None = None) -> Options:
    """The given options over those of the config file. A file that names another model is not this one's."""
    given = {key: value for key, value in given.items() if value is not None}
    path = config or Path(CONFIG_FILE)
    stored = _read(path) if config or path.exists() else {}
    if (
        not config
        and "model" in stored
        and not _same_model(given.get("model", stored["model"]), stored["model"])
    ):
        stored = {}
    merged = {**stored, **given}
    if "model" not in merged:
        where = f"{path} has no `model` key" if path.exists() else f"there is no {CONFIG_FILE} here"
        raise MobilepackError(
            f"No MODEL was given, and {where}. Name the model, or run `mobilepack init MODEL`."
        )
    if "platform" not in merged:
        raise MobilepackError("Which platform? Pass --platform android, ios or jetson.")
    try:
        return Options.model_validate(merged)
    except ValidationError as error:
        lines = (
            _explain(problem, path if problem["loc"][0] not in given else None) for problem in error.errors()
        )
        raise MobilepackError("\n".join(dict.fromkeys(lines))) from None


def model_name(options: Options) -> str:
    if options.name:
        return options.name
    if not isinstance(options.model, str | os.PathLike):
        return str(getattr(options.model, "__name__", type(options.model).__name__))
    spec = os.fspath(options.model)
    where, _, last = spec.rpartition(":")
    if where.lower().endswith(".py"):
        stem = Path(where).stem
        return stem if stem.lower() == last.lower() else f"{stem}_{last}"
    return (Path(last).name if where else Path(spec).stem) or "model"


def _read(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        number = re.search(r"at line (\d+)", str(error))
        line = "\n  " + ascii(text.split("\n")[int(number[1]) - 1][:100]) if number else ""
        raise MobilepackError(
            f"{path} is not valid TOML: {error}{line}\n"
            'Write key = "text", with plain spaces and straight quotes, and paths with / and not \\.'
        ) from None
    options = {key.replace("-", "_"): value for key, value in table.items()}
    if "output" in options:
        options["out"] = options.pop("output")
    for key in _PATHS:
        if isinstance(options.get(key), str):
            options[key] = _beside(path, options[key])
    for key in ("model", "metric", "tokenizer"):
        if isinstance(options.get(key), str):
            file, name = re.fullmatch(r"(.*?)(:[\w.]+)?", options[key], re.DOTALL).groups("")  # type: ignore[union-attr]
            if _beside(path, file).exists() and (not name or file.lower().endswith(".py")):
                options[key] = f"{_beside(path, file)}{name}"
    return options


def _beside(config: Path, text: str) -> Path:
    """A config file travels between systems, so either slash parts folders."""
    return config.parent / Path(text.replace("\\", "/")).expanduser()


def _same_model(given: Any, stored: Any) -> bool:
    return isinstance(given, str | os.PathLike) and Path(given).resolve() == Path(str(stored)).resolve()


def _explain(problem: Any, file: Path | None) -> str:
    words = [word for word in problem["loc"] if isinstance(word, str) and word.isidentifier()]
    key = ".".join(words).replace("_", "-")
    where = f"{file}: {key}" if file else f"--{key}"
    if problem["type"] == "extra_forbidden":
        known = [name.replace("_", "-") for name in (ImageRecipe if len(words) > 1 else Options).model_fields]
        if len(words) > 1 and words[-1] in Options.model_fields:
            return f"{where} is not part of a recipe. Move it above the [image] line."
        close = difflib.get_close_matches(words[-1].lower(), known, 1)
        return f"{where} is not an option. " + (
            f"Did you mean '{close[0]}'?" if close else f"Use: {', '.join(known)}."
        )
    if problem["type"] == "missing":
        return f"{where} is missing, or has too few values. docs/reference.md shows a whole recipe."
    if key == "runtime-version":
        return f'{where} is {problem["input"]!r}. Write a version number as text, as in "1.20.0".'
    return f"{where} is {problem['input']!r}. {problem['msg'].removeprefix('Value error, ')}."
