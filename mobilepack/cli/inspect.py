from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mobilepack.cli.common import Json, console, finish, print_json


def command(
    path: Annotated[Path, Argument(metavar="FILE", help="A model file of any kind, or a bundle.")],
    runtime_version: Annotated[
        str | None, Option(help="Exit with 2 if the file is too new for this release.")
    ] = None,
    json: Json = False,
) -> None:
    """Say what a model file is, what it needs and why it will not load, without executing it."""
    from mobilepack.pipeline.inspect import CannotLoad, inspect

    error = None
    try:
        inspection = inspect(path, runtime_version)
    except CannotLoad as failure:
        inspection, error = failure.inspection, failure
    if json:
        print_json(inspection)
    else:
        from mobilepack.cli.weights import show_inspection

        show_inspection(console(), inspection)
    finish(error)
