"""`mobilepack runtime`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mobilepack.cli.common import Json, print_json, showing_progress
from mobilepack.core.errors import MobilepackError
from mobilepack.runtimes.targets import TARGETS

if TYPE_CHECKING:
    from mobilepack.runtimes.record import Runtime

_DEVICES = {"host": "host", "linux-arm64": "arm64"}


def command(
    bundles: Annotated[list[Path] | None, typer.Argument(help="The bundles that the app ships.")] = None,
    target: Annotated[str | None, typer.Option(help=", ".join(TARGETS))] = None,
    source: Annotated[
        Path | None, typer.Option(help="A checkout, or a prepared folder. Default: the vendor's release.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="Default: dist/runtime-FORMAT-TARGET.")
    ] = None,
    plan: Annotated[
        bool, typer.Option("--plan", help="Print the build as a shell script, and stop.")
    ] = False,
    prepare_source: Annotated[
        Path | None,
        typer.Option(help="Fill this folder with ONNX Runtime's source from Debian, for --source."),
    ] = None,
    json: Json = False,
) -> None:
    """Build a runtime library that holds only what the bundles use."""
    from mobilepack.pipeline import runtime as pipeline

    if prepare_source:
        if bundles or target or source or out or plan:
            raise MobilepackError(
                "--prepare-source stands alone. Run it first, then pass its folder as --source."
            )
        with showing_progress():
            folder = pipeline.prepare_source(prepare_source)
        print_json({"source": str(folder)}) if json else print(f"Ready: --source {shlex.quote(str(folder))}")
        return
    if target is None:
        raise MobilepackError(f"Say what to build for with --target: {', '.join(TARGETS)}.")
    if plan:
        planned = pipeline.runtime(bundles or [], target=target, source=source, plan=True)
        print_json(planned) if json else print(planned.script, end="")
        return
    with showing_progress():
        built = pipeline.runtime(bundles or [], target=target, source=source, out=out)
    if json:
        print_json({"path": str(built.path), **built.record.model_dump()})
    else:
        _summarize(built, bundles or [])


def _summarize(built: "Runtime", bundles: list[Path]) -> None:
    record = built.record
    print(f"{record.runtime} {record.version} for {record.target}: {built.library}")
    print(f"{record.library_bytes:,} bytes, {record.download_bytes:,} to download")
    for note in record.notes:
        print(f"Note: {note}")
    device = _DEVICES.get(record.target) if record.format == "onnx" else None
    if built.library.suffix == ".aar":
        device = "android"
    if record.verified:
        print("This very library has been verified with each bundle.")
    elif device:
        print("Not verified yet. Run:")
        for bundle in bundles:
            words = ["verify", bundle, "--device", device, "--runtime", built.path]
            print(f"  mobilepack {shlex.join(map(str, words))}")
    else:
        print("Not verified. Run the bundles' cases in your app, and judge them with `mobilepack compare`.")
