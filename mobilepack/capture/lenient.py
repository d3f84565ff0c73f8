"""A second try at torch.export, for Python that it refuses but that has a faithful meaning in a graph.

`len(x)`, `int(x)` and `float(x)` stay symbolic, and a test that can only raise is taken to pass.
"""

import builtins
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any
from unittest import mock

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.overrides import TorchFunctionMode

from mobilepack.capture import lines


class _Builtin(type):
    """Stands in for `int` or `float`, in `isinstance` too."""

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, cls.__bases__[0])


class _Int(int, metaclass=_Builtin):
    def __new__(cls, value: Any = 0, *base: Any) -> Any:
        if isinstance(value, torch.Tensor):
            value = value.long().item()
        return torch.sym_int(value) if isinstance(value, torch.SymInt | torch.SymFloat) else int(value, *base)


class _Float(float, metaclass=_Builtin):
    def __new__(cls, value: Any = 0.0) -> Any:
        return torch.sym_float(value.item() if isinstance(value, torch.Tensor) else value)


def _len(value: Any) -> Any:
    return value.shape[0] if isinstance(value, torch.Tensor) and value.dim() else builtins.len(value)


class _ChecksPass(TorchFunctionMode):
    def __init__(self, skipped: set[lines.Line]) -> None:
        self.skipped = skipped

    def passing_value(self) -> bool | None:
        line = lines.current()
        value = lines.passing_value(line)
        if line and value is not None:
            self.skipped.add(line)
        return value

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.__bool__ and (value := self.passing_value()) is not None:
            return value
        return func(*args, **kwargs or {})


@contextmanager
def lenient(
    model: torch.nn.Module, example: Sequence[torch.Tensor], skipped: set[lines.Line]
) -> Iterator[None]:
    """The checks that were left out are added to `skipped`."""
    checks = _ChecksPass(skipped)
    decide = torch.SymBool.__bool__

    def decide_unless_check(condition: torch.SymBool) -> bool:
        asked_by_model = lines.is_model_code(sys._getframe(1).f_code.co_filename)
        value = checks.passing_value() if asked_by_model and free_unbacked_symbols(condition) else None
        return decide(condition) if value is None else value

    with ExitStack() as stack:
        for names in _namespaces(model, example):
            for name, symbolic in (("len", _len), ("int", _Int), ("float", _Float)):
                if name not in names:
                    names[name] = symbolic
                    stack.callback(names.pop, name)
        stack.enter_context(mock.patch.object(torch.SymBool, "__bool__", decide_unless_check))
        stack.enter_context(checks)
        yield


def _namespaces(model: torch.nn.Module, example: Sequence[torch.Tensor]) -> list[dict[str, Any]]:
    """The globals of all the model's own code that runs."""
    found: dict[int, FrameType] = {}
    previous = sys.getprofile()
    sys.setprofile(lambda frame, *_: found.setdefault(id(frame.f_globals), frame))
    try:
        with torch.no_grad():
            model(*(tensor.clone() for tensor in example))
    finally:
        sys.setprofile(previous)
    return [frame.f_globals for frame in found.values() if lines.is_model_code(frame.f_code.co_filename)]
