"""Nested inputs and outputs, flattened under stable names."""

import dataclasses
import keyword
import re
import unicodedata
from collections import namedtuple
from collections.abc import Mapping
from typing import Any, Literal

from mobilepack.core.value import Value

# Words that Core ML or TorchScript keeps for itself.
_RESERVED = re.findall(
    r"\w+",
    "self any bool program func tensor list dict tuple true false string state inf nan ops torch aten CONSTANTS "
    "bf16 fp16 fp32 fp64 int8 int16 int32 int64 uint8 uint16 uint32 uint64",
)


class Tree(Value):
    kind: Literal["tensor", "constant", "tuple", "namedtuple", "list", "dict"]
    name: str | None = None
    """A tensor's flat name."""
    value: bool | int | float | str | None = None
    """A constant's value. Constants are fixed at build time."""
    keys: tuple[str | int, ...] = ()
    children: tuple["Tree", ...] = ()

    @property
    def names(self) -> list[str]:
        return [self.name] if self.name else [name for child in self.children for name in child.names]

    def flatten(self, nested: Any) -> dict[str, Any]:
        """The tensors of a value that nests as this tree does. Raises LookupError if it does not."""
        if self.name:
            return {self.name: nested}
        if self.kind == "constant":
            if hasattr(nested, "shape") or nested != self.value:
                raise LookupError(f"expected the fixed value {self.value!r}")
            return {}
        found = dict(_entries(nested) or ())
        keys = self.keys if self.kind == "dict" else range(len(self.children))
        if self.kind != "dict" and isinstance(nested, tuple | list):
            found = dict(enumerate(nested))
        if set(found) != set(keys):
            raise LookupError(
                f"expected the entries {list(keys)}, got {list(found) or type(nested).__name__}"
            )
        return {
            name: leaf
            for key, child in zip(keys, self.children, strict=True)
            for name, leaf in child.flatten(found[key]).items()
        }

    def unflatten(self, flat: Mapping[str, Any]) -> Any:
        if self.name:
            return flat[self.name]
        values = [child.unflatten(flat) for child in self.children]
        match self.kind:
            case "dict":
                return dict(zip(self.keys, values, strict=True))
            case "namedtuple":
                return namedtuple("Outputs", list(map(str, self.keys)))(*values)
            case "tuple":
                return tuple(values)
            case "list":
                return values
        return self.value


def describe(nested: Any, root: str, taken: set[str]) -> Tree:
    """The tree of a value. Tensors are named by their path; `root` stands in where a path has no word."""

    def walk(value: Any, path: tuple[str, ...]) -> Tree:
        if value is None or isinstance(value, bool | int | float | str):
            return Tree(kind="constant", value=value)
        entries = _entries(value)
        if entries is None:
            if not hasattr(value, "shape"):
                raise TypeError(f"'{'.'.join(path) or root}' is a {type(value).__name__}")
            words = path if path and not path[0].isdigit() else (root, *path)
            return Tree(kind="tensor", name=identifier("_".join(words), taken, root))
        children = tuple(walk(item, (*path, str(key))) for key, item in entries)
        if isinstance(value, list):
            return Tree(kind="list", children=children)
        if isinstance(value, tuple) and not hasattr(value, "_fields"):
            return Tree(kind="tuple", children=children)
        keys = tuple(key for key, _ in entries)
        return Tree(kind="namedtuple" if isinstance(value, tuple) else "dict", keys=keys, children=children)

    return walk(nested, ())


def identifier(text: str, taken: set[str], fallback: str) -> str:
    """`text` as a name that every format accepts and that is not yet in `taken`, to which it is added."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    base = re.sub(r"\W+", "_", plain).strip("_") or fallback
    if base[0].isdigit():
        base = f"{fallback}_{base}"
    name, serial = base, 1
    while name in taken or keyword.iskeyword(name) or name in _RESERVED:
        name, serial = f"{base}_{serial}", serial + 1
    taken.add(name)
    return name


def _entries(value: Any) -> list[tuple[Any, Any]] | None:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, tuple | list):
        return list(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if dataclasses.is_dataclass(value):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    return None
