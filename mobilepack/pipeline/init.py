"""`mobilepack init`: a commented mobilepack.toml for a model."""

import json
import os
from pathlib import Path

from mobilepack import formats
from mobilepack.core.errors import MobilepackError, os_errors_explained
from mobilepack.source.config import CONFIG_FILE, RECIPE_EXAMPLE, resolve

PathLike = str | os.PathLike[str]


@os_errors_explained()
def init(
    model: str,
    *,
    platform: str = "android",
    samples: PathLike | None = None,
    weights: PathLike | None = None,
    out: PathLike = CONFIG_FILE,
) -> Path:
    """Write the file, and return its path. An existing file is never replaced."""
    path = Path(out)
    if path.exists():
        raise MobilepackError(f"{path} already exists. Edit it, or move it away first.")
    options = resolve({"model": model, "platform": platform})
    serving = [format for format in formats.every() if platform in format.versions]
    default = next(format for format in serving if platform in format.default_for)
    names = ", ".join(format.name for format in serving)

    def relative(given: PathLike) -> str:
        return Path(os.path.relpath(given, path.parent)).as_posix()

    file, colon, name = model.rpartition(":") if ".py:" in model.lower() else (model, "", "")
    spec = relative(file) + colon + name if Path(file).exists() else model
    entries = [
        (
            "model",
            spec,
            True,
            "file.py:name, package.module:name, timm:NAME, torchvision:NAME, hf:NAME, or a model file.",
        ),
        ("platform", options.platform, True, "android, ios or jetson."),
        ("format", default.name, False, f"One of {names}; a list of them; or auto."),
        (
            "runtime-version",
            default.versions[platform],
            False,
            "The runtime version in your app. The check runs on that very version.",
        ),
        (
            "weights",
            relative(weights) if weights else "checkpoint.pt",
            bool(weights),
            "Your trained weights. A name from a zoo has its pretrained ones.",
        ),
        (
            "samples",
            relative(samples) if samples else "samples",
            bool(samples),
            "Real inputs: photos or .npz files in a folder, or a text file. Optimizing wants about 200.",
        ),
        (
            "input",
            ["x:1x3x224x224:float32"],
            False,
            "For tensor inputs with no samples, or with a dynamic axis, as in ids:1xlength=1..512:int64.",
        ),
        ("labels", "labels.txt", False, "One class name on each line."),
        ("optimize", "size", False, "size or speed. Without it, the answers are kept to float tolerance."),
        ("max-drop", 1.0, False, "The points of accuracy that optimizing may cost."),
        ("out", "dist/model", False, "The bundle's folder."),
    ]
    lines = [
        "# `mobilepack build` reads this file. Its keys are the options' names, and an option overrides its key."
    ]
    for key, value, active, comment in entries:
        lines += [
            "",
            f"# {comment}",
            f"{'' if active else '# '}{key} = {json.dumps(value, ensure_ascii=False)}",
        ]
    known = model.partition(":")[0] in ("timm", "torchvision", "hf")
    lines += [
        "",
        "# This model knows its own recipe for photos. To change it:"
        if known
        else "# For photos as samples, give the recipe that the model was trained with:",
    ]
    lines += [f"# {line}" for line in RECIPE_EXAMPLE.splitlines()]
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path
