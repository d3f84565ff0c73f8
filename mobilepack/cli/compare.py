from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mobilepack.cli.common import Json, console, finish, print_json, showing_progress


def command(
    a: Annotated[Path, Argument(help="The reference: a bundle, or a dump.")],
    b: Annotated[
        Path, Argument(help="A harness's result folder, an .npy or .npz file, or a folder of them.")
    ],
    tolerance: Annotated[float | None, Option(min=0, help="Default: the bundle's, or 0.001.")] = None,
    json: Json = False,
) -> None:
    """Compare two dumps of outputs, or a bundle and a dump."""
    from mobilepack.pipeline.compare import compare_paths

    with showing_progress():
        result = compare_paths(a, b, tolerance)
    if json:
        print_json(result)
    else:
        from mobilepack.cli import results

        rows = ((o.name, f"{o.error:.1e}", f"{o.tolerance:g}", o.worst_case) for o in result.outputs)
        console().print(results.table(("Output", "Error", "Tolerance", "Worst case"), rows))
        results.show_notes(console(), result.notes[:5])
        console().print(results.status_text(result.status))
    finish(result.error())
