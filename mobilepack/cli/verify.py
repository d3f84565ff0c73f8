from pathlib import Path
from typing import Annotated

from typer import Option

from mobilepack.cli.common import Json, console, finish, print_json, showing_progress


def command(
    bundle: Path,
    device: Annotated[
        list[str] | None, Option(help="host, arm64, android[:SERIAL] or ios[:UDID]. May be repeated.")
    ] = None,
    runtime: Annotated[Path | None, Option(help="Run on the reduced runtime in this folder.")] = None,
    repeats: Annotated[
        int, Option(min=0, max=10_000, help="Extra runs of the first case, for its timings.")
    ] = 10,
    report_photos: Annotated[
        bool, Option("--report-photos", help="Embed the worst samples' pictures in the report.")
    ] = False,
    json: Json = False,
) -> None:
    """Run a bundle's cases on the host, emulated Arm or a phone."""
    from mobilepack.pipeline.verify import verify_each

    with showing_progress():
        result = verify_each(bundle, device or [], runtime, repeats, report_photos)
    if json:
        print_json(result)
    else:
        from mobilepack.cli.results import show_checks

        show_checks(console(), result.checks)
    finish(result.error())
