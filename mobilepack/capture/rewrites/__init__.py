"""Rewrites of what runtimes lack, made once for all formats while the model is being captured."""

import sys
import types
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from mobilepack.capture.rewrites import detection, packed


@contextmanager
def applied(model: torch.nn.Module) -> Iterator[list[str]]:
    """Gives a list that fills with a note for each rewrite that the model turned out to need."""
    notes: list[str] = []
    replacements = []
    if any(isinstance(module, torch.nn.RNNBase) for module in model.modules()):
        replacements += packed.replacements()
    if "torchvision" in sys.modules:
        replacements += detection.replacements()
    with ExitStack() as stack:
        for function, replacement, note in replacements:
            stack.enter_context(_replaced(function, replacement, note, notes))
        yield notes


@contextmanager
def _replaced(function: Any, replacement: Callable[..., Any], note: str, notes: list[str]) -> Iterator[None]:
    """Swap the function's code, which also reaches those who imported it by name.

    Where the replacement returns NotImplemented, the original runs.
    """
    saved = function.__code__, function.__defaults__, function.__kwdefaults__
    original = types.FunctionType(saved[0], function.__globals__, argdefs=saved[1])
    original.__kwdefaults__ = saved[2]

    def either(*args: Any, **kwargs: Any) -> Any:
        result = replacement(*args, **kwargs)
        if result is NotImplemented:
            return original(*args, **kwargs)
        if note not in notes:
            notes.append(note)
        return result

    function.__code__, function.__defaults__, function.__kwdefaults__ = _relay.__code__, None, {"_to": either}
    try:
        yield
    finally:
        function.__code__, function.__defaults__, function.__kwdefaults__ = saved


def _relay(*args: Any, _to: Any, **kwargs: Any) -> Any:
    return _to(*args, **kwargs)
