"""Watching a trace for values that leave the graph and become Python constants.

The tracer warns of every such value, the harmless ones too. This follows where each tensor's values and each of
its sizes come from, and keeps only the reads of something that another input would change.
"""

import enum
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from mobilepack.capture import lines
from mobilepack.core.signature import TensorSpec


class Source(enum.Flag):
    FIXED = 0
    DATA = enum.auto()
    AXIS = enum.auto()


@dataclass(frozen=True)
class Read:
    source: Source
    line: lines.Line | None


_READS = {
    *("__bool__", "__int__", "__index__", "__float__", "__complex__", "__array__", "__dlpack__"),
    *("__contains__", "item", "tolist", "numpy", "is_nonzero", "equal", "allclose"),
}
_SIZED_BY_DATA = {
    *("nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount", "nms"),
    "_pack_padded_sequence",
}
_SIZED_BY_ARGUMENT = {"__getitem__", "narrow", "topk", "arange", "repeat_interleave", "split"}
_SHAPE_ONLY = re.compile(r"new_(zeros|ones|full|empty)|(zeros|ones|full|empty)_like")
_CAN_RESIZE = re.compile(r"prim::(If|Loop)|nonzero|aten::(index|where|masked_select)\(|unique|nms")


class Watcher(TorchFunctionMode):
    def __init__(self) -> None:
        self.reads: list[Read] = []
        # Values belong to the storage, so that a write through one view shows in all.
        self._values: Any = WeakIdKeyDictionary()
        self._sizes: Any = WeakIdKeyDictionary()

    @contextmanager
    def watching(self, inputs: Sequence[torch.Tensor], specs: Sequence[TensorSpec]) -> Iterator[None]:
        for tensor, spec in zip(inputs, specs, strict=True):
            self._taint(tensor, Source.DATA)
            self._sizes[tensor] = [
                Source.AXIS if isinstance(size, str) else Source.FIXED for size in spec.shape
            ]
        with ExitStack() as stack:
            for scripted in (torch._C.ScriptFunction, torch._C.ScriptMethod):
                stack.enter_context(mock.patch.object(scripted, "__call__", self._around(scripted.__call__)))
            stack.enter_context(self)
            yield

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        if name == "data":  # the tracer loses sight of it
            func = torch.Tensor.detach
        result = func(*args, **kwargs or {})
        given = _tensors((args, kwargs))
        if name in ("size", "shape", "numel", "nelement", "_shape_as_tensor", "__len__", "unbind"):
            dim = (kwargs or {}).get("dim", args[1] if len(args) > 1 else None)
            self._follow_size(name, given[0], dim, result)
        elif name in _READS or (name in ("tensor", "as_tensor", "new_tensor") and _in_list(args)):
            self._read(self._source(given[1:] if name == "new_tensor" else given))
        elif name == "__setitem__":
            self._taint(given[0], self._source(given))
        else:
            self._follow(name, given, result, _sized_by_data(name, args, given))
        return result

    def _around(self, call: Any) -> Any:
        def watched(function: Any, *args: Any, **kwargs: Any) -> Any:
            result = call(function, *args, **kwargs)
            with torch._C.DisableTorchFunction():
                resizes = bool(_CAN_RESIZE.search(str(function.inlined_graph)))
                self._follow("script", _tensors((args, kwargs)), result, resizes)
            return result

        return watched

    def _follow_size(self, name: str, tensor: torch.Tensor, dim: Any, result: Any) -> None:
        sizes = self._sizes_of(tensor)
        if name in ("__len__", "unbind"):
            # Past the first axis this unpacks coordinates, and a wrong count would raise, not pass.
            self._read(sizes[dim] & Source.AXIS if dim else sizes[0])
        if name == "unbind":
            del sizes[dim or 0]
            for piece in result:
                self._sizes[piece] = sizes
        elif isinstance(result, tuple):
            for size, source in zip(result, sizes, strict=True):
                self._taint(size, source)
        else:
            self._taint(result, _union(sizes) if dim is None else sizes[dim])

    def _follow(self, name: str, given: list[torch.Tensor], result: Any, sized_by_data: bool) -> None:
        if _SHAPE_ONLY.fullmatch(name):
            source = self._source(given[1:]) | (
                _union(self._sizes_of(given[0])) if "like" in name else Source.FIXED
            )
        else:
            source = self._source(given)
        numbers = self._source([t for t in given if t.dim() == 0 and not t.is_floating_point()])
        for tensor in _tensors(result):
            if any(tensor is other for other in given):
                if name.endswith("_"):  # in place
                    self._taint(tensor, source)
                continue
            if given and tensor.untyped_storage() is given[0].untyped_storage():
                self._values[tensor] = source  # a view: its index says nothing of the rest of the storage
            else:
                self._taint(tensor, source)
            if sized_by_data and source:
                self._sizes[tensor] = self._selected(name, tensor, given, source)
            elif numbers and name in _SIZED_BY_ARGUMENT:
                self._sizes[tensor] = [
                    size | numbers for size in self._inherited(tensor, given, Source.FIXED)
                ]
            else:
                self._sizes[tensor] = self._inherited(tensor, given, numbers)

    def _selected(
        self, name: str, tensor: torch.Tensor, given: list[torch.Tensor], source: Source
    ) -> list[Source]:
        sizes = [source] * tensor.dim()
        if name == "__getitem__":
            # The axes after the mask's are the indexed tensor's own.
            whole, own = _shape(given[0]), self._sizes_of(given[0])
            for back in range(1, min(tensor.dim(), len(whole))):
                if _shape(tensor)[-back] == whole[-back] and _shape(given[1])[-1:] != whole[-1:]:
                    sizes[-back] = own[-back]
        return sizes

    def _inherited(self, tensor: torch.Tensor, given: list[torch.Tensor], numbers: Source) -> list[Source]:
        """Guess each axis's source from the sizes. In doubt, an axis varies."""
        axes = [
            (index, size, source)
            for other in given
            if any(sources := self._sizes_of(other)) or (numbers and other is given[0])
            for index, (size, source) in enumerate(zip(_shape(other), sources, strict=True))
        ]
        anything = _union([source for _, _, source in axes]) | numbers
        shape = _shape(tensor)
        matched = [_union([source for _, size, source in axes if size == own]) for own in shape]
        if any(matched) and len({size for _, size, source in axes if source}) == 1 and not numbers:
            return matched
        fixed = {(index, size) for index, size, source in axes if not source}
        return [
            match or (Source.FIXED if axis in fixed else anything)
            for axis, match in zip(enumerate(shape), matched, strict=True)
        ]

    def _read(self, source: Source) -> None:
        if source and lines.passing_value(line := lines.current()) is None:
            self.reads.append(Read(source, line))

    def _taint(self, tensor: Any, source: Source) -> None:
        if source and isinstance(tensor, torch.Tensor):
            storage = tensor.untyped_storage()
            self._values[storage] = source | self._values.get(storage, Source.FIXED)

    def _source(self, tensors: Sequence[torch.Tensor]) -> Source:
        values = [self._values.get(tensor.untyped_storage(), Source.FIXED) for tensor in tensors]
        return _union(values + [self._values.get(tensor, Source.FIXED) for tensor in tensors])

    def _sizes_of(self, tensor: torch.Tensor) -> list[Source]:
        return list(self._sizes.get(tensor) or [Source.FIXED] * tensor.dim())


def _sized_by_data(name: str, args: Any, given: list[torch.Tensor]) -> bool:
    match name:
        case "where":
            return len(args) == 1
        case "__getitem__":
            return any(index.dtype in (torch.bool, torch.uint8) for index in given[1:])
        case "repeat_interleave":
            return any(repeats.dim() for repeats in given[1:])
    return name.partition(".")[0] in _SIZED_BY_DATA


def _shape(tensor: torch.Tensor) -> tuple[int, ...]:
    """As plain numbers, and with no trace of the question in the graph."""
    state = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
    try:
        return tuple(tensor.shape)
    finally:
        torch._C._set_tracing_state(state)  # type: ignore[attr-defined]


def _tensors(nested: Any) -> list[torch.Tensor]:
    found = []
    for leaf in tree_leaves(nested):
        if isinstance(leaf, slice):
            found += _tensors((leaf.start, leaf.stop, leaf.step))
        elif isinstance(leaf, torch.Size):
            found += _tensors(tuple(leaf))
        elif isinstance(leaf, torch.Tensor):
            found.append(leaf)
    return found


def _in_list(args: Any) -> bool:
    return any(isinstance(value, list | tuple) and _tensors(value) for value in args)


def _union(sources: Sequence[Source]) -> Source:
    result = Source.FIXED
    for source in sources:
        result |= source
    return result
