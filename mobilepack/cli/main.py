"""The entry point, and the one place where errors become messages."""

import json
import sys
from importlib import import_module
from importlib.util import find_spec
from typing import Annotated

import typer

from mobilepack.core.errors import MobilepackError, from_os_error, summarize

# Each is a module here with a function `command`, which imports what it needs only when it runs.
COMMANDS = ("init", "build", "run", "verify", "compare", "ops", "runtime", "size", "inspect", "doctor")

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)
for _name in COMMANDS:
    if find_spec(f"mobilepack.cli.{_name}"):
        app.command(_name)(import_module(f"mobilepack.cli.{_name}").command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"mobilepack {version('mobilepack')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
    debug: Annotated[
        bool, typer.Option("--debug", help="Show tracebacks. Goes anywhere on the line.")
    ] = False,
) -> None:
    """Take a PyTorch model to a phone: optimized, checked and weighed."""


def main(arguments: list[str] | None = None) -> None:
    words = sys.argv[1:] if arguments is None else arguments
    try:
        app([word for word in words if word != "--debug"], prog_name="mobilepack")
    except Exception as error:
        if "--debug" in words:
            import traceback

            traceback.print_exc()
        known = _as_known(error)
        print(f"error: {known}", file=sys.stderr)
        if "--json" in words:
            print(json.dumps({"status": known.status, "error": str(known)}, indent=2))
        sys.exit(known.exit_status)


def _as_known(error: Exception) -> MobilepackError:
    if isinstance(error, MobilepackError):
        return error
    if isinstance(error, OSError):
        return from_os_error(error)
    return MobilepackError(f"{summarize(error)}\nRun it again with --debug for the traceback.")
