"""Putting a model's weights into the plain form that converters expect."""

from collections.abc import Callable

import torch
from torch.nn.utils import parametrize, prune
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from mobilepack.capture.proof import mismatch
from mobilepack.capture.rewrites import channels
from mobilepack.core.model import Subject


def tidy(subject: Subject, flat: torch.nn.Module) -> list[str]:
    """Change the model in place, keeping its answers. Returns a note for each kind of change."""

    def still_right(cases: int | None = None) -> bool:
        return mismatch(flat, subject.signature, subject.cases[:cases], subject.tolerance) is None

    notes = []
    if folded := _fold(flat):
        notes.append(f"Masks and other reparametrizations are folded into {folded} weights.")
    _make_row_major(flat, lambda: still_right(1))
    if removed := channels.remove_dead(subject, flat, still_right):
        notes.append(f"{removed} channels that pruning left constant or unused are removed.")
    return notes


def _fold(model: torch.nn.Module) -> int:
    count = 0
    for module in list(model.modules()):
        if isinstance(module, torch.jit.ScriptModule):
            continue
        for key, hook in list(module._forward_pre_hooks.items()):
            if isinstance(hook, prune.BasePruningMethod | WeightNorm | SpectralNorm):
                hook.remove(module)
                del module._forward_pre_hooks[key]
                count += 1
        if parametrize.is_parametrized(module):
            for name in list(module.parametrizations):  # type: ignore[arg-type]
                parametrize.remove_parametrizations(module, name)
                count += 1
        if isinstance(module, torch.nn.RNNBase):
            module._init_flat_weights()
    return count


def _make_row_major(model: torch.nn.Module, still_right: Callable[[], bool]) -> None:
    """Converters write a tensor's storage as if it were the tensor."""
    attributes = [value for module in model.modules() for value in vars(module).values()]
    views = [
        (tensor, tensor.data)
        for tensor in (*model.parameters(), *model.buffers(), *attributes)
        if isinstance(tensor, torch.Tensor)
        and tensor.layout == torch.strided
        and not tensor.is_quantized
        and (not tensor.is_contiguous() or tensor.storage_offset())
    ]
    for tensor, view in views:
        tensor.data = view.clone(memory_format=torch.contiguous_format)
    if views and not still_right():  # the model calls .view() in a way that needs those very strides
        for tensor, view in views:
            tensor.data = view
