"""What the formats know about their files and runtimes, found by content and with no framework imported.

A format's own `facts.py` defines any of these:

    read_model(blob) -> ModelFacts | None     None if the file is not its own; raises Damaged if it is, and broken
    read_library(library) -> ModelFacts | None     the same, for a model that is compiled into a native library
    read_runtime(library) -> RuntimeFacts | None
    needs(model) -> list[Need] | None     what its runtime must have to load any model; None if it never can
    FOOTPRINT: Footprint
"""

import struct
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from packaging.version import InvalidVersion, Version

from mobilepack import formats
from mobilepack.binary.blob import Blob, Damaged
from mobilepack.binary.library import Library
from mobilepack.core.errors import MobilepackError
from mobilepack.core.value import Value

STRUCTURE = "(graph and headers)"


class Layer(Value):
    name: str
    dtype: str | None
    """None for bytes that are not weights, or whose type the file does not say."""
    bytes: int


class ModelFacts(Value):
    format: str | None
    """The format whose runtime loads the file, if there is one."""
    kind: str
    writer: str | None = None
    versions: dict[str, str] = {}
    """The version numbers that the file states, by what they count."""
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    operators: dict[str, int] = {}
    """How often each is used."""
    layers: tuple[Layer, ...] = ()
    weight_types: dict[str, int] = {}
    """Bytes by type."""
    companions: dict[str, int] = {}
    """The other files of this model, relative to its folder, each with the fewest bytes that it must hold."""
    mapped: bool = False
    """Whether apps map the file into memory, for which it must be stored uncompressed."""
    notes: tuple[str, ...] = ()

    def spanning(self, total_bytes: int) -> "ModelFacts":
        """With layers that sum to the model's whole size, largest first."""
        layers = [layer for layer in self.layers if layer.bytes and layer.name != STRUCTURE]
        types: Counter[str] = Counter()
        for layer in layers:
            types[layer.dtype or "untyped"] += layer.bytes
        if (rest := total_bytes - types.total()) > 0:
            layers.append(Layer(name=STRUCTURE, dtype=None, bytes=rest))
        layers.sort(key=lambda layer: -layer.bytes)
        return self.model_copy(update={"layers": tuple(layers), "weight_types": dict(types.most_common())})


class RuntimeFacts(Value):
    format: str
    version: str | None = None
    binding: bool = False
    """Whether the library only connects a language to the runtime."""
    refuses: dict[str, str] = {}
    """The kinds of model that this build cannot load, each with the next step."""


class Need(Value):
    what: str
    """Such as "opset 21"."""
    version: str | None
    """The first release of the runtime that has it; None if no release that mobilepack knows does."""
    beyond: str | None = None
    """With no `version`: the newest release that is known to lack it."""

    def unmet_by(self, version: str) -> bool:
        if self.version:
            return release(version) < release(self.version)
        return self.beyond is None or release(version)[:2] <= release(self.beyond)[:2]

    def __str__(self) -> str:
        if self.version:
            return f"{self.what} needs {self.version} or later"
        return (
            f"{self.what} needs a release after {self.beyond}"
            if self.beyond
            else f"{self.what} is in no release"
        )


@dataclass(frozen=True)
class Reduction:
    """The share of the stock runtime that a build for one model keeps."""

    base: float
    basis: str
    per_operator: float = 0
    most: float = 1

    def share(self, operators: int) -> float:
        return min(self.most, self.base + self.per_operator * operators)


@dataclass(frozen=True)
class Footprint:
    """The vendor's stock runtime for arm64."""

    download_bytes: int
    installed_bytes: int
    basis: str
    reduction: Reduction | None = None


def release(version: str) -> tuple[int, ...]:
    try:
        return (*Version(version).release, 0, 0)[:3]
    except InvalidVersion:
        raise MobilepackError(f"'{version}' is not a version. Write it as 1.21.0.") from None


def first_with(what: str, wanted: int, limits: Iterable[tuple[str, int]]) -> Need:
    """The need for a numbered feature, given each release's highest number, oldest release first."""
    version = None
    for version, highest in limits:
        if highest >= wanted:
            return Need(what=f"{what} {wanted}", version=version)
    return Need(what=f"{what} {wanted}", version=None, beyond=version)


def describe_tensor(name: str, dtype: str, shape: Iterable[int | str]) -> str:
    return f"{name}:{'x'.join(map(str, shape)) or 'scalar'}:{dtype}"


@cache
def _provided(attribute: str) -> dict[str, Any]:
    modules = {name: formats.part(name, "facts") for name in formats.names()}
    return {
        name: getattr(module, attribute) for name, module in modules.items() if hasattr(module, attribute)
    }


def _first(attribute: str, source: Blob | Library) -> ModelFacts | None:
    try:
        found: Iterator[ModelFacts | None] = (read(source) for read in _provided(attribute).values())
        return next(filter(None, found), None)
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError, struct.error):
        raise Damaged("its parts do not fit together") from None


def read_model(blob: Blob) -> ModelFacts | None:
    return _first("read_model", blob)


def read_library(library: Library) -> ModelFacts | None:
    return _first("read_library", library)


def read_runtimes(library: Library) -> list[RuntimeFacts]:
    return [found for read in _provided("read_runtime").values() if (found := read(library))]


def needs(model: ModelFacts) -> dict[str, list[Need]]:
    """By each format whose runtime loads this kind of file."""
    return {name: found for name, ask in _provided("needs").items() if (found := ask(model)) is not None}


def footprint(format: str) -> Footprint | None:
    return _provided("FOOTPRINT").get(format)
