"""The shape of a pickle, with nothing imported and nothing called: every class is an inert stand-in."""

import pickle
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

from mobilepack.binary.blob import Damaged

_STORAGE_TYPES = {
    "Float": "float32",
    "Double": "float64",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "Bool": "bool",
    "QInt8": "int8",
    "QUInt8": "uint8",
    "QInt32": "int32",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}
_MODULE_TABLES = ("_modules", "_parameters", "_buffers")


@dataclass(frozen=True)
class Storage:
    """The data of one or more tensors, which torch keeps outside the pickle."""

    key: str
    dtype: str | None
    bytes: int
    device: str


class StandIn:
    """Records what the pickle would have done to an object."""

    path = ""
    arguments: tuple[Any, ...]
    entries: dict[Any, Any]
    state: Any = None

    def __new__(cls, *arguments: Any, **_: Any) -> "StandIn":
        self = super().__new__(cls)
        self.arguments, self.entries = arguments, {}
        return self

    def __call__(self, *arguments: Any) -> "StandIn":
        return StandIn(*arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def append(self, value: Any) -> None:
        self.entries[len(self.entries)] = value


class _Outliner(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return type("StandIn", (StandIn,), {"path": f"{module}.{name}"})

    def persistent_load(self, reference: Any) -> Storage | None:
        if reference[0] != "storage":
            return None
        _, kind, key, device, count, *_ = reference
        dtype = _STORAGE_TYPES.get(kind.path.rpartition(".")[2].removesuffix("Storage"))
        return Storage(str(key), dtype, int(count) * bits(dtype) // 8, str(device))


def bits(dtype: str | None) -> int:
    """The width of one element, from a type's name."""
    digits = re.search(r"\d+", dtype or "")
    return int(digits[0]) if digits else 8


def outline(stream: IO[bytes]) -> Any:
    try:
        return _Outliner(stream, encoding="latin1").load()
    except Exception:  # a broken pickle can raise anything
        raise Damaged("its pickle is cut short or corrupt") from None


def storages(root: Any) -> Iterator[tuple[str, Storage]]:
    """Each storage once, under the first name that leads to it."""
    seen: set[object] = set()
    waiting: list[tuple[str, Any]] = [("", root)]
    while waiting:
        name, value = waiting.pop()
        if not isinstance(value, Storage | StandIn | dict | list | tuple):
            continue
        if (identity := value.key if isinstance(value, Storage) else id(value)) in seen:
            continue
        seen.add(identity)
        if isinstance(value, Storage):
            yield name, value
        elif isinstance(value, StandIn):
            waiting += [(name, part) for part in (value.state, value.entries, *value.arguments)]
        else:
            entries = value.items() if isinstance(value, dict) else enumerate(value)
            waiting += reversed([(_joined(name, key), part) for key, part in entries])


def _joined(name: str, key: object) -> str:
    if not isinstance(key, str | int) or key in _MODULE_TABLES:
        return name
    return (f"{name}.{key}" if name else str(key))[-256:]
