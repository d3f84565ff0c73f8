"""Finding the line of the user's code that is behind a failure."""

import ast
import linecache
import re
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from unittest import mock

import torch

from mobilepack.core.errors import ConversionFailed

_MACHINERY = (f"{Path(torch.__file__).parent}/", f"{Path(__file__).parents[1]}/", "<")
_TOOLS = re.compile(r"-packages/(numpy|sympy|onnxscript|onnx_ir|coremltools|executorch|litert_torch|tvm)/")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_QUOTED_FRAME = re.compile(r'File "([^"]+)", line (\d+)')


@dataclass(frozen=True, order=True)
class Line:
    file: str
    number: int

    def __str__(self) -> str:
        text = linecache.getline(self.file, self.number).strip()
        return f"{self.file}:{self.number}" + (f"\n    {text[:160]}" if text else "")


class Varies(ConversionFailed):
    """The route would fix something that changes from one input to the next."""


class DoesNotApply(ConversionFailed):
    """The route is for another kind of model, which is no news to the user."""


def depends_on_values(line: Line | None) -> Varies:
    return Varies(
        f"What the model does next depends on its input's values{at(line)}\n"
        "Use torch.where or a mask in place of the branch, and torchvision.ops.nms in place of a loop over boxes."
    )


def at(line: Line | None) -> str:
    return f", at {line}" if line else ""


@cache
def is_model_code(file: str) -> bool:
    if file.startswith(_MACHINERY) or _TOOLS.search(file):
        return False
    return not file.startswith(_STANDARD_LIBRARY) or "-packages/" in file


def innermost(frames: Iterable[tuple[str, int | None]]) -> Line | None:
    """The last of these frames, outermost first, that is the model's own."""
    lines = [Line(file, number) for file, number in frames if number and is_model_code(file)]
    return lines[-1] if lines else None


def in_text(text: str) -> Line | None:
    """From a printed traceback, such as a graph node's `stack_trace`."""
    return innermost((file, int(number)) for file, number in _QUOTED_FRAME.findall(text))


def of_node(node: torch.fx.Node) -> Line | None:
    return in_text(node.meta.get("stack_trace") or "")


def of_error(error: BaseException) -> Line | None:
    cause: BaseException | None = error
    while cause is not None:
        frames = traceback.walk_tb(cause.__traceback__)
        if line := innermost((frame.f_code.co_filename, number) for frame, number in frames):
            return line
        cause = cause.__cause__
    # TorchScript's compiler quotes the line at fault first, and its callers after it.
    return innermost((file, int(number)) for file, number in reversed(_QUOTED_FRAME.findall(str(error))))


def current() -> Line | None:
    """The line of the model that is running now."""
    for frame, number in traceback.walk_stack(sys._getframe()):
        if is_model_code(frame.f_code.co_filename):
            return Line(frame.f_code.co_filename, number)
    return None


@contextmanager
def recorded_by_export() -> Iterator[None]:
    """Have torch.export keep the model's very line with each node, and with each assumption about a size.

    Left alone, it keeps only lines of functions called `forward`, and none for assumptions.
    """
    from torch._guards import SLoc
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    def frames(_: object, stack: traceback.StackSummary) -> traceback.StackSummary:
        names = [frame.name for frame in stack]
        inside = stack[names.index("forward") :] if "forward" in names else []
        return traceback.StackSummary.from_list([frame for frame in inside if is_model_code(frame.filename)])

    def place(_: object, framework_loc: str | None = None) -> SLoc:
        line = current()
        return SLoc(traceback.FrameSummary(line.file, line.number, "") if line else framework_loc, None)

    with (
        mock.patch.object(torch.fx.proxy.TracerBase, "_filter_traceback_frames", frames),
        mock.patch.object(ShapeEnv, "_get_sloc", place),
    ):
        yield


def passing_value(line: Line | None) -> bool | None:
    """If the line only validates its input, the truth value with which its conditions let the model go on."""
    return _checks(line.file).get(line.number) if line else None


def body_of(line: Line) -> Line | None:
    """If the line is an `if` with a single test, the first line that runs when that holds."""
    for node in _syntax(line.file):
        if isinstance(node, ast.If) and node.lineno == line.number < node.body[0].lineno:
            return None if isinstance(node.test, ast.BoolOp) else Line(line.file, node.body[0].lineno)
    return None


@cache
def _syntax(file: str) -> list[ast.AST]:
    try:
        return list(ast.walk(ast.parse("".join(linecache.getlines(file)))))
    except SyntaxError:  # the file has changed since it was imported
        return []


@cache
def _checks(file: str) -> dict[int, bool]:
    checks: dict[int, bool] = {}
    # What raises inside a `try` may be a branch in disguise.
    caught = {inner for node in _syntax(file) if isinstance(node, ast.Try) for inner in ast.walk(node)}
    for node in _syntax(file):
        match node:
            case ast.Assert(test=test) | ast.Call(func=ast.Attribute(attr="_assert"), args=[test, *_]):
                values = _wanted(test, True)
            case ast.If(test=test, body=[ast.Raise()]):
                values = _wanted(test, False)
            case _:
                continue
        if len(values) == 1 and node not in caught:
            checks |= dict.fromkeys(range(node.lineno, (test.end_lineno or node.lineno) + 1), values.pop())
    return checks


def _wanted(test: ast.expr, value: bool) -> set[bool]:
    match test:
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return _wanted(operand, not value)
        case ast.BoolOp(values=operands):
            return {wanted for operand in operands for wanted in _wanted(operand, value)}
    return {value}
