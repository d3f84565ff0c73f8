"""When no route works: the smallest part of the model that fails, and a script that shows it."""

import inspect
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from mobilepack.capture import culprit, lines, reproduction
from mobilepack.capture.proof import tensors
from mobilepack.core.errors import MobilepackError
from mobilepack.core.model import Subject
from mobilepack.source.interface import Call, from_calls
from mobilepack.source.parameters import Parameters
from mobilepack.source.subject import prepare

Converts = Callable[[Subject, str], str | None]
"""Why a subject does not reach a format, or None if it does."""

_SEARCH_SECONDS = 120
_CASES = 3
_PLACE = re.compile(r"(?:, |^)at ([^\n]+?\.py):(\d+)", re.MULTILINE)


@dataclass(frozen=True)
class _Part:
    name: str
    module: torch.nn.Module
    subject: Subject
    failure: str


def diagnose(
    subject: Subject,
    converts: Converts,
    format: str,
    others: Sequence[str],
    folder: Path,
    failure: str = "",
    platform: str = "android",
) -> str:
    """`failure` is the whole model's, which tells where to look first."""
    model: Any = subject.flat and subject.flat.model
    deadline = time.monotonic() + _SEARCH_SECONDS
    part = _Part("", model, subject, failure)
    while smaller := _failing_child(part, converts, format, deadline):
        part = smaller
    finished = time.monotonic() < deadline
    operator, line = culprit.find(part.subject, part.failure, lambda one: converts(one, format), deadline)
    line = line or _quoted_line(part.failure) or _definition(part.module)
    takers = [name for name in others if converts(part.subject, name) is None]

    where = f"'{part.name}'" if part.name else "the model's own forward"
    report = [
        f"Smallest part that fails{'' if finished else ' (of those tried in time)'}: {where} ({_kind(part.module)})"
    ]
    report += [f"Source: {line}"] if line else []
    report += [f"Operator: {operator or 'none; it is the Python around the operators'}"]
    report += [
        f"Formats that take this part: {', '.join(takers) or 'none of ' + ', '.join([format, *others])}"
    ]
    if script := reproduction.write(part.subject, format, platform, folder):
        report.append(f"Reproduce it: python {script}")
    advice = f"build with --format {takers[0]}, or " if takers else ""
    return "\n".join([*report, f"Next: {advice}rewrite that line, or move it out of the model into the app."])


def _failing_child(part: _Part, converts: Converts, format: str, deadline: float) -> _Part | None:
    if isinstance(part.module, torch.jit.ScriptModule):  # it takes no hooks
        return None
    calls, suspect = _calls(part), _quoted_line(part.failure)
    seen = set()
    for name, child in sorted(_called(part.module, calls), key=lambda pair: _innocence(pair[1], suspect)):
        if repr(child) in seen:  # the same block again
            continue
        seen.add(repr(child))
        if time.monotonic() > deadline:
            break
        try:
            subject = prepare(child, from_calls(Parameters.of(child), calls[child]), part.subject.tolerance)
        except MobilepackError:  # it takes or gives something that a bundle cannot, so it cannot stand alone
            continue
        if failure := converts(subject, format):
            return _Part(f"{part.name}.{name}".lstrip("."), child, subject, failure)
    return None


def _calls(part: _Part) -> dict[torch.nn.Module, list[Call]]:
    """Each submodule's first call in a few cases. Sizes that differ between them become dynamic axes."""
    calls: dict[torch.nn.Module, list[Call]] = {}
    flat: Any = part.subject.flat
    for case in part.subject.cases[: _CASES if part.subject.signature.axes else 1]:
        first: dict[torch.nn.Module, Call] = {}

        def record(module: torch.nn.Module, *call: Any, first: Any = first) -> None:
            if module not in first:
                first[module] = tree_map_only(torch.Tensor, torch.clone, call)

        hooks = [
            module.register_forward_pre_hook(record, with_kwargs=True)
            for module in _nearest(part.module)
            if not isinstance(module, torch.jit.ScriptModule)
        ]
        try:
            with torch.no_grad():
                flat(*tensors(case.inputs))
        finally:
            for hook in hooks:
                hook.remove()
        for module, call in first.items():
            calls.setdefault(module, []).append(call)
    return calls


def _nearest(module: torch.nn.Module) -> Iterator[torch.nn.Module]:
    """The children, looking through lists and dicts of modules, which are never called."""
    for child in module.children():
        if isinstance(child, torch.nn.ModuleList | torch.nn.ModuleDict):
            yield from _nearest(child)
        else:
            yield child


def _called(
    module: torch.nn.Module, calls: dict[torch.nn.Module, list[Call]]
) -> list[tuple[str, torch.nn.Module]]:
    return [(name, child) for name, child in module.named_modules() if child in calls]


def _innocence(module: torch.nn.Module, suspect: lines.Line | None) -> tuple[bool, bool, int]:
    """First what holds the line that failed, then what is not torch's own; the cheapest of each first."""
    own = [line for kind in {type(one): one for one in module.modules()}.values() if (line := _span(kind))]
    holds = any(suspect and suspect.file == file and suspect.number in span for file, span in own)
    return not holds, not own, sum(weight.numel() for weight in module.parameters())


def _span(module: torch.nn.Module) -> tuple[str, range] | None:
    """Where the module's forward is written, if that is the model's own code."""
    code = getattr(inspect.unwrap(type(module).forward), "__code__", None)
    if code is None or not lines.is_model_code(code.co_filename):
        return None
    last = max(number or 0 for _, _, number in code.co_lines())
    return code.co_filename, range(code.co_firstlineno, last + 1)


def _definition(module: torch.nn.Module) -> lines.Line | None:
    span = None if isinstance(module, torch.jit.ScriptModule) else _span(module)
    return lines.Line(span[0], span[1].start) if span else None


def _quoted_line(failure: str) -> lines.Line | None:
    found = _PLACE.search(failure)
    return lines.Line(found[1], int(found[2])) if found else None


def _kind(module: torch.nn.Module) -> str:
    return str(getattr(module, "original_name", type(module).__name__))
