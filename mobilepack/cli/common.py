"""What the commands share: options, the two output streams, and progress."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from rich.console import Console

    from mobilepack.core.errors import MobilepackError

Json = Annotated[bool, typer.Option("--json", help="Print one JSON document on standard output.")]


def console(stderr: bool = False) -> "Console":
    """Markup is off, so that users' names stay text. Pass `style=` or rich's Text for colour."""
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else 160
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def print_json(document: Any) -> None:
    """Print a Value, or dicts and lists of them."""
    from pydantic_core import to_json

    print(to_json(_plain(document), indent=2, inf_nan_mode="strings").decode())


def _plain(value: Any) -> Any:
    """A Value's serializer is built on first use, which `to_json` alone does not bring about."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.model_dump() if hasattr(value, "model_dump") else value


@contextmanager
def showing_progress() -> Iterator[None]:
    """A bar on a terminal; elsewhere one line per step. Both go to standard error."""
    from mobilepack.core import progress

    if not sys.stderr.isatty():
        seen: set[str] = set()

        def line(message: str, _: float | None) -> None:
            if message not in seen:
                seen.add(message)
                print(message, file=sys.stderr, flush=True)

        with progress.listening(line):
            yield
        return

    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console(stderr=True), transient=True) as bar:
        tasks = [bar.add_task("Starting", total=None)]

        def show(message: str, fraction: float | None) -> None:
            if bar.tasks[0].description != message:
                bar.remove_task(tasks.pop())
                tasks.append(bar.add_task(message, total=None))
            if fraction is not None:
                bar.update(tasks[0], total=1, completed=fraction)

        with progress.listening(show):
            yield


def finish(error: "MobilepackError | None") -> None:
    """End a command whose results are already printed, with the error's message and exit status."""
    if error:
        print(f"error: {error}", file=sys.stderr)
        raise typer.Exit(error.exit_status)
