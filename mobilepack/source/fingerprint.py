"""A digest of everything that decides what a build writes, so that an unchanged rebuild can stop early."""

import hashlib
import sys
import types
from collections.abc import Iterable, Iterator
from enum import Enum
from functools import partial
from pathlib import Path, PurePath
from typing import Any

import torch

from mobilepack.core.files import sha256
from mobilepack.core.model import Subject
from mobilepack.core.signature import Tensors
from mobilepack.source.code import is_users

_PLAIN = (bool, int, float, str, bytes, type(None), torch.dtype, Enum, PurePath)


def fingerprint(subject: Subject, settings: str, samples: Iterable[Tensors]) -> str:
    """The weights and the code are hashed, and so are the model's answers, which show any change that those miss."""
    hasher = hashlib.sha256(f"{settings}{subject.signature.model_dump_json()}".encode())
    for chunk in _chunks(subject, samples):
        hasher.update(chunk)
    return hasher.hexdigest()


def _chunks(subject: Subject, samples: Iterable[Tensors]) -> Iterator[Any]:
    for case in subject.cases:
        yield case.name.encode()
        yield from (array.tobytes() for array in (*case.inputs.values(), *case.outputs.values()))
    for sample in samples:
        yield from (array.tobytes() for array in sample.values())
    if subject.onnx:
        yield sha256(subject.onnx).encode()
    if subject.flat:
        modules = list(subject.flat.get_submodule("model").modules())
        for module in modules:
            yield from _values(
                [
                    type(module).__qualname__,
                    {**vars(module), "_modules": [name for name, _ in module.named_children()]},
                ],
                0,
            )
        if isinstance(script := subject.flat.model, torch.jit.ScriptModule):
            graph: Any = script.inlined_graph
            constants = [node.output().toIValue() for node in graph.findAllNodes("prim::Constant")]
            yield from _values([graph.str(), constants, script.state_dict()], 0)
        for kind in dict.fromkeys(base for module in modules for base in type(module).__mro__):
            if not kind.__module__.startswith("torch.nn"):
                yield from _values(
                    [value for value in vars(kind).values() if isinstance(value, types.FunctionType)], 0
                )
    files = {
        vars(module).get("__file__")
        for module in list(sys.modules.values())
        if isinstance(module, types.ModuleType)
    }
    own = Path(__file__).parents[1]
    users = (
        Path(file) for file in files if isinstance(file, str) and Path(file).is_absolute() and is_users(file)
    )
    for file in sorted({*users, *(file for file in own.rglob("*") if file.suffix != ".pyc")}):
        if file.is_file() and file.name not in ("mobilepack", "__main__.py"):
            yield file.read_bytes()


def _holds_settings(value: Any) -> bool:
    """A config object: a namespace, a library's Config, or an instance of one of the user's own classes."""
    kind = type(value)
    if isinstance(value, type | torch.nn.Module | types.ModuleType) or not hasattr(value, "__dict__"):
        return False
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    named = any(word in kind.__name__ for word in ("Config", "Namespace"))
    return named or kind.__module__ == "__main__" or bool(file and is_users(file))


def _values(value: Any, depth: int) -> Iterator[Any]:
    """The data in an attribute. Anything without a stable form counts by its type."""
    if isinstance(value, torch.Tensor):
        yield f"{value.dtype}{list(value.shape)}".encode()
        if value.is_quantized or value.layout != torch.strided:
            value = value.dequantize() if value.is_quantized else value.to_dense()
        yield value.detach().contiguous().reshape(-1).view(torch.uint8).numpy().data
    elif isinstance(value, _PLAIN):
        yield repr(value).encode()
    elif isinstance(value, types.FunctionType) and depth < 6:
        cells = [cell.cell_contents for cell in value.__closure__ or () if cell != types.CellType()]
        yield from _values([value.__code__, value.__defaults__, cells], depth + 1)
    elif isinstance(value, types.CodeType):
        yield from _values([value.co_code, value.co_consts, value.co_names], depth)
    elif isinstance(value, list | tuple | dict) and depth < 10:
        # Hooks are kept under numbers that change from run to run.
        names = [key for key in value if isinstance(key, str)] if isinstance(value, dict) else []
        for item in (*names, *(value.values() if isinstance(value, dict) else value)):
            yield from _values(item, depth + 1)
    elif isinstance(value, set | frozenset):
        yield from sorted(repr(item).encode() for item in value if isinstance(item, _PLAIN))
    elif isinstance(value, partial):
        yield from _values([value.func, value.args, value.keywords], depth + 1)
    elif _holds_settings(value) and depth < 6:
        yield from _values(vars(value), depth + 1)
    else:
        yield (
            value.tobytes()
            if hasattr(value, "tobytes") and hasattr(value, "dtype") and not isinstance(value, type)
            else type(value).__name__.encode()
        )
