"""A second try at torch.export, for Python that it refuses but that has a faithful meaning in a graph.

`len(x)`, `int(x)` and `float(x)` stay symbolic, and a weight's value can be read. A test that can only raise is
taken to pass, and a shortcut for an empty selection is not taken.
"""

import builtins
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes

from mobilepack.capture import lines, shortcuts


class _Builtin(type):
    """Stands in for `int` or `float`, in `isinstance` too."""

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, cls.__bases__[0])


class _Int(int, metaclass=_Builtin):
    dtype = np.dtype(int)  # NumPy takes the class for this type

    def __new__(cls, value: Any = 0, *base: Any) -> Any:
        if isinstance(value, torch.Tensor):
            value = (value.long() if value.is_floating_point() or value.dtype == torch.bool else value).item()
        return torch.sym_int(value) if isinstance(value, torch.SymInt | torch.SymFloat) else int(value, *base)


class _Float(float, metaclass=_Builtin):
    dtype = np.dtype(float)

    def __new__(cls, value: Any = 0.0) -> Any:
        return torch.sym_float(value.item() if isinstance(value, torch.Tensor) else value)


def _len(value: Any) -> Any:
    return value.shape[0] if isinstance(value, torch.Tensor) and value.dim() else builtins.len(value)


@dataclass
class Assumed:
    """The lines whose test was not left to the input."""

    checks: set[lines.Line] = field(default_factory=set)
    shortcuts: set[lines.Line] = field(default_factory=set)

    def outcome(self, when_not_empty: bool | None) -> bool | None:
        """For a test on the line that is running."""
        line = lines.current()
        if line and (value := lines.passing_value(line)) is not None:
            self.checks.add(line)
            return value
        if line and when_not_empty is not None and lines.body_of(line):
            self.shortcuts.add(line)
            return when_not_empty
        return None


class _Reads(TorchFunctionMode):
    """Answers what the model asks of a tensor, which under export has no values."""

    def __init__(self, model: torch.nn.Module, assumed: Assumed) -> None:
        self.model, self.assumed, self.real = model, assumed, self._state(model)
        self.last_any: object = None

    @staticmethod
    def _state(model: torch.nn.Module) -> dict[str, torch.Tensor]:
        return dict(model.named_parameters()) | dict(model.named_buffers())

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.__name__ in ("__bool__", "__int__", "__index__", "__float__", "item", "tolist"):
            for name, tensor in self._state(self.model).items():
                if tensor is args[0]:  # a weight, such as a flag or a count
                    with _disable_current_modes():
                        return func(self.real[name])
        if func is torch.Tensor.__bool__:
            value = self.assumed.outcome(True if args[0] is self.last_any else None)
            if value is not None:
                return value
        result = func(*args, **kwargs or {})
        if func.__name__ == "any":
            self.last_any = result
        return result


@contextmanager
def lenient(model: torch.nn.Module, example: Sequence[torch.Tensor], assumed: Assumed) -> Iterator[None]:
    decide = torch.SymBool.__bool__

    def decide_or_assume(condition: torch.SymBool) -> bool:
        asker = sys._getframe(1)
        if asker.f_code is torch.SymInt.__bool__.__code__:
            asker = sys._getframe(2)
        try:
            return decide(condition)
        except GuardOnDataDependentSymNode:
            is_own = lines.is_model_code(asker.f_code.co_filename)
            if not is_own or (value := assumed.outcome(shortcuts.when_not_empty(condition))) is None:
                raise
            return value

    with ExitStack() as stack:
        for names in _namespaces(model, example):
            for name, symbolic in (("len", _len), ("int", _Int), ("float", _Float)):
                if name not in names:
                    names[name] = symbolic
                    stack.callback(names.pop, name)
        stack.enter_context(mock.patch.object(torch.SymBool, "__bool__", decide_or_assume))
        stack.enter_context(_Reads(model, assumed))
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
