"""What the formats know about their files and runtimes, found by content and with no framework imported.

A format's own `facts.py` defines any of these:

    read_model(blob) -> ModelFacts | None     None if the file is not its own; raises Damaged if it is, and broken
    read_library(library) -> ModelFacts | None     the same, for a model that is compiled into a native library
    read_runtime(library) -> RuntimeFacts | None
    also_loads(model) -> list[Need] | None     what its runtime needs for another format's file; None if it never can
    comparable(version) -> bool     whether a release's number is on the scale that its needs count in
    COUNTED_AS: str     the product whose releases that scale counts, if it is not the runtime
    FOOTPRINT: Footprint
"""

import struct
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Literal

from packaging.version import InvalidVersion, Version
from pydantic import Field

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


class Need(Value):
    what: str
    """Such as "opset 21"."""
    version: str | None
    """The first release of the runtime that has it; None if no release that mobilepack knows does."""
    beyond: str | None = None
    """With no `version`: the newest release that is known to lack it."""
    certain: bool = True
    """False where an older release is unsupported, but may load the file all the same."""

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


class ModelFacts(Value):
    format: str | None
    """The format whose runtime loads the file, if there is one."""
    kind: str
    writer: str | None = None
    versions: dict[str, str] = {}
    """The version numbers that the file states, by what they count."""
    needs: tuple[Need, ...] = ()
    """What it asks of its format's runtime."""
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
    role: Literal["runtime", "binding", "linked in"] = "runtime"
    """A binding only connects a language to the runtime. One that is linked in cannot be weighed apart."""
    operators: Annotated[frozenset[str], Field(exclude=True)] = frozenset()
    """The operators that it holds, without their overloads, where the library's text shows them."""
    refuses: dict[str, str] = {}
    """The kinds of model that this build cannot load, each with the next step."""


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
    part_of: str | None = None
    """The operating system that holds the runtime, and whose version is the runtime's."""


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


@contextmanager
def reading() -> Iterator[None]:
    """A reader indexes into what the file says. Where that fails, the file is at fault."""
    try:
        yield
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        OverflowError,
        RecursionError,
        StopIteration,
        struct.error,
    ):
        raise Damaged("its parts do not fit together") from None


def _first(attribute: str, source: Blob | Library) -> ModelFacts | None:
    with reading():
        return next(filter(None, (read(source) for read in _provided(attribute).values())), None)


def read_model(blob: Blob) -> ModelFacts | None:
    return _first("read_model", blob)


def read_library(library: Library) -> ModelFacts | None:
    return _first("read_library", library)


def read_runtimes(library: Library) -> list[RuntimeFacts]:
    return [found for read in _provided("read_runtime").values() if (found := read(library))]


def needs(model: ModelFacts) -> dict[str, list[Need]]:
    """By each format whose runtime loads this kind of file."""
    own = {model.format: list(model.needs)} if model.format else {}
    asked = {name: ask(model) for name, ask in _provided("also_loads").items()}
    return own | {name: found for name, found in asked.items() if found is not None}


def too_new(format: str, needs: Iterable[Need], version: str) -> tuple[str, bool] | None:
    """Why that release does not load a model with these needs, and whether that is certain."""
    if not (unmet := [need for need in needs if need.unmet_by(version)]):
        return None
    certain = [need for need in unmet if need.certain]
    return (
        f"The model {'is' if certain else 'may be'} too new for {release_name(format, version)}: "
        f"{'; '.join(map(str, (certain or unmet)[:8]))}. Use a newer runtime, or build the model with "
        f"--runtime-version {version}."
    ), bool(certain)


def release_name(format: str, version: str | None) -> str:
    runtime = formats.get(format).runtime
    return f"{_provided('COUNTED_AS').get(format, runtime)} {version}" if version else runtime


def comparable(format: str, version: str) -> bool:
    ask = _provided("comparable").get(format)
    return ask is None or bool(ask(version))


def footprint(format: str) -> Footprint | None:
    return _provided("FOOTPRINT").get(format)
