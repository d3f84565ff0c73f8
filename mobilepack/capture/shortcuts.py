"""Branches that only skip work when nothing was found, such as `if len(boxes) == 0: continue`.

A graph holds the long way. That is right only if the long way also suits an empty selection, so every such branch
must be seen taken, with the graph giving the model's answer.
"""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from types import FrameType
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.overrides import TorchFunctionMode

from mobilepack.capture import lines
from mobilepack.capture.proof import Run, mismatch
from mobilepack.core.model import Case, Subject
from mobilepack.source.subject import Reference

_SOME = (1, 2, 3, 7, 100, 2**40)


def when_not_empty(condition: torch.SymBool) -> bool | None:
    """The condition's value for a selection with entries, if all that it asks is whether there are any."""
    expression = condition.node.expr
    symbols = free_unbacked_symbols(condition)
    if symbols != expression.free_symbols or not all(symbol.is_integer for symbol in symbols):
        return None
    none, *some = (bool(expression.xreplace(dict.fromkeys(symbols, size))) for size in (0, *_SOME))
    return not none if set(some) == {not none} else None


def check(run: Run, subject: Subject, branches: Sequence[lines.Line]) -> None:
    """Raises Varies unless each branch goes both ways, on the cases or on one that finds nothing."""
    reference = Reference(subject.flat)  # type: ignore[arg-type]
    hits: Counter[lines.Line] = Counter()
    trials: list[tuple[Any, Any]] = [(case.inputs, nullcontext()) for case in subject.cases]
    for inputs, mode in [*trials, (subject.cases[0].inputs, _NothingPasses())]:
        with mode:
            try:
                with _counting(hits, {line.file for line in branches}):
                    case = Case("nothing is found", inputs, reference(inputs))
                problem = mismatch(run, subject.signature, [case], subject.tolerance)
            except Exception:  # with nothing found it raises, or returns something of another form
                problem = "failed"
        if problem:
            break
    for line in branches:
        body = lines.body_of(line)
        if problem or body is None or not 0 < hits[body] < hits[line]:
            raise lines.depends_on_values(line)


class _NothingPasses(TorchFunctionMode):
    """No score is above a threshold."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        is_threshold = (
            func.__name__.strip("_").partition(".")[0] in ("gt", "ge") and args[0].is_floating_point()
        )
        return torch.zeros_like(result) if is_threshold and isinstance(result, torch.Tensor) else result


@contextmanager
def _counting(hits: Counter[lines.Line], files: set[str]) -> Iterator[None]:
    def on_line(frame: FrameType, event: str, _: Any) -> Any:
        if event == "line":
            hits[lines.Line(frame.f_code.co_filename, frame.f_lineno)] += 1
        return on_line if frame.f_code.co_filename in files else None

    previous = sys.gettrace()
    sys.settrace(on_line)
    try:
        yield
    finally:
        sys.settrace(previous)
