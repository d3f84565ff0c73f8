"""Telling the user what is going on. Silent until the command line, or a caller, listens."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Listener = Callable[[str, float | None], None]
_listeners: list[Listener] = []


def report(message: str, fraction: float | None = None) -> None:
    """Name the step under way. A long step reports as it goes, which also shows that it has not hung."""
    if _listeners:
        _listeners[-1](message, fraction)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.pop()


@contextmanager
def held(message: str) -> Iterator[None]:
    """Show the steps of a search as one step, which still counts as progress."""
    outer = _listeners[-1] if _listeners else lambda *_: None
    outer(message, None)
    with listening(lambda *_: outer(message, None)):
        yield
