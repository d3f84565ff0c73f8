from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from mobilepack.cli.common import Json, console, finish, print_json, showing_progress
from mobilepack.core.errors import joined

_MODEL = "file.py:name, package.module:name, timm:NAME, torchvision:NAME, hf:NAME, or a model file."


def command(
    model: Annotated[str | None, Argument(help=_MODEL)] = None,
    platform: Annotated[str | None, Option(help="android, ios or jetson.")] = None,
    format: Annotated[
        list[str] | None,
        Option(
            help="onnx, lite, coreml, executorch, litert, tensorrt, tvm; several, parted by commas; or auto."
        ),
    ] = None,
    weights: Annotated[Path | None, Option(help="A checkpoint to load into the model.")] = None,
    samples: Annotated[
        Path | None, Option(help="A folder of photos or .npz files, one .npz, or a text file.")
    ] = None,
    input: Annotated[
        list[str] | None,
        Option(help="NAME:1x3x224x224:float32, or NAME:1xlength=1..512:int64. Once for each input."),
    ] = None,
    optimize: Annotated[str | None, Option(help="size or speed. Lossy, within --max-drop.")] = None,
    max_drop: Annotated[
        float | None, Option(help="The points of accuracy that --optimize may cost. Default: 1.")
    ] = None,
    sample_labels: Annotated[
        Path | None, Option(help="For --optimize: rows of a sample's name and its right class.")
    ] = None,
    metric: Annotated[
        str | None, Option(help="For --optimize: file.py:function, your own measure of accuracy.")
    ] = None,
    seed: Annotated[int | None, Option(help="For --optimize. Default: 0.")] = None,
    runtime_version: Annotated[
        str | None, Option(help="Build for, and check on, this very version of the runtime.")
    ] = None,
    out: Annotated[
        Path | None, Option("--out", "-o", help="The bundle's folder. Default: dist/NAME/PLATFORM-FORMAT.")
    ] = None,
    name: Annotated[str | None, Option(help="The model's name in the report and the generated code.")] = None,
    labels: Annotated[Path | None, Option(help="Class names: one on each line, or JSON.")] = None,
    tokenizer: Annotated[
        str | None, Option(help="A Hugging Face name or folder, for text samples with your own model.")
    ] = None,
    tolerance: Annotated[
        float | None,
        Option(help="The largest error allowed, relative to each output's scale. Default: 0.001."),
    ] = None,
    timeout: Annotated[
        float | None, Option(help="Seconds that a step may go without progress. Default: 1200.")
    ] = None,
    extras: Annotated[
        bool, Option("--extras", help="Also keep intermediate files, such as the plain .onnx, in extras/.")
    ] = False,
    layers: Annotated[
        bool,
        Option(
            "--layers",
            help="Measure every layer's error, and let verify find the first that diverges in any format.",
        ),
    ] = False,
    report_photos: Annotated[
        bool, Option("--report-photos", help="Embed the worst samples' pictures in the report.")
    ] = False,
    trust_pickle: Annotated[
        bool, Option("--trust-pickle", help="Load a pickled module, which executes its code.")
    ] = False,
    skip_check: Annotated[
        bool, Option("--skip-check", help="Write the bundle even if parity could not be checked.")
    ] = False,
    force: Annotated[bool, Option("--force", help="Build even if nothing has changed.")] = False,
    config: Annotated[Path | None, Option(help="Default: mobilepack.toml in the current folder.")] = None,
    json: Json = False,
) -> None:
    """Build a model into a checked bundle."""
    given = {
        key: value for key, value in locals().items() if key not in ("config", "json") and value is not False
    }
    from mobilepack.pipeline.build import build_each
    from mobilepack.source.config import resolve

    with showing_progress():
        outcomes = build_each(resolve(given, config))
    if json:
        documents = [_document(outcome) for outcome in outcomes]
        print_json(documents[0] if len(documents) == 1 else {"bundles": documents})
    else:
        from mobilepack.cli import results

        built = [outcome for outcome in outcomes if outcome.bundle and not outcome.error]
        for outcome in built:
            assert outcome.bundle
            print()
            results.show_bundle(console(), outcome.bundle, outcome.unchanged)
            if outcome is built[-1]:
                results.show_next_steps(console(), outcome.bundle)
    finish(joined([outcome.error for outcome in outcomes if outcome.error]))


def _document(outcome: Any) -> dict[str, Any]:
    record = outcome.bundle.record if outcome.bundle else None
    status = record.checks[0].status if record else outcome.error.status
    return {
        "status": status,
        "format": outcome.format,
        "bundle": str(outcome.bundle.path) if record else None,
        "unchanged": outcome.unchanged,
        "error": str(outcome.error) if outcome.error else None,
        **(dict(record) if record else {}),
    }
