"""The route `trace`: one run recorded as TorchScript, refused if it froze something that varies."""

import warnings
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch

from mobilepack.capture import lines, rewrites
from mobilepack.capture.proof import mismatch, tensors
from mobilepack.capture.watcher import Source, Watcher
from mobilepack.core.errors import ConversionFailed
from mobilepack.core.model import Captured, Subject
from mobilepack.source import torchscript


def capture(subject: Subject, flat: torch.nn.Module, export: Callable[[], object]) -> Captured:
    """`export` captures the same subject by torch.export, which can tell whether a size was safe to freeze."""
    signature, watcher, forward = subject.signature, Watcher(), flat.forward

    def watched(*inputs: torch.Tensor) -> Any:
        with watcher.watching(inputs, signature.inputs):
            return forward(*inputs)

    with (
        torch.no_grad(),
        rewrites.applied(flat) as notes,
        mock.patch.object(flat, "forward", watched),
        warnings.catch_warnings(action="ignore"),  # the watcher has the last word on what was frozen
    ):
        script = torchscript.trace(flat, tensors(subject.cases[0].inputs), check_trace=False)

    for read in watcher.reads:
        if Source.DATA in read.source:
            raise lines.Varies(
                f"A trace would freeze a value that depends on the input{lines.at(read.line)}\n"
                "Keep it a tensor (torch.where, a mask), or make the model scriptable."
            )
    problem = mismatch(script, signature, subject.cases, subject.tolerance)
    if watcher.reads:
        # A branch on a size is usually a fast path, and the cases may miss the one that is not.
        try:
            export()
        except lines.Varies:
            raise
        except ConversionFailed:
            pass
        if problem:
            raise lines.Varies(
                f"A trace would freeze the size of a dynamic axis{lines.at(watcher.reads[-1].line)}\n{problem}"
            )
    if problem:
        raise ConversionFailed(f"The traced graph is wrong. {problem}")
    return Captured("trace", signature, tensors(subject.cases[0].inputs), script=script, notes=tuple(notes))
