"""What `size` found. The terminal, JSON, Markdown and HTML all show these values."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from mobilepack.binary.blob import Blob
from mobilepack.binary.library import Section
from mobilepack.core.value import Value
from mobilepack.formats.facts import ModelFacts, RuntimeFacts
from mobilepack.sizing.outlook import Stage

Category = Literal["runtime", "models", "code", "resources"]
CATEGORIES: tuple[Category, ...] = ("runtime", "models", "code", "resources")
MEASURES = ("download_bytes", "installed_bytes", "packed_bytes", "unpacked_bytes")


class Native(Value):
    container: str
    abi: str
    bytes: int
    sections: tuple[Section, ...]
    """They sum to `bytes`."""
    page_alignment: int | None
    android: bool
    text_bytes: int
    runtimes: tuple[RuntimeFacts, ...]
    debug_bytes: int
    debug_download_bytes: int
    """Estimated."""


@dataclass(slots=True)
class File:
    """Not a Value: an app has tens of thousands, and each step of the weighing fills in more."""

    name: str
    unpacked_bytes: int
    packed_bytes: int
    """What it takes in the archive."""
    open: Annotated[Callable[[], AbstractContextManager[Blob]] | None, Field(exclude=True)] = None
    download_bytes: int = 0
    installed_bytes: int = 0
    estimated: bool = False
    """Whether `download_bytes` comes from samples of the file."""
    category: Category = "resources"
    abi: str | None = None
    """Set when only devices of one ABI need it."""
    ships: bool = True
    compressed: bool = False
    offset: int | None = None
    """Where its data starts in the archive."""
    crc: int = 0
    library: Native | None = None
    model: ModelFacts | None = None
    test_case: bool = False
    damage: str | None = None
    members: list["File"] = field(default_factory=list)
    """The files of a nested archive that holds a model or a library, or the slices of a universal binary."""


class Weight(Value):
    download_bytes: int
    installed_bytes: int
    packed_bytes: int
    unpacked_bytes: int

    @classmethod
    def of(cls, files: Iterable["File | Weight"]) -> "Weight":
        listed = list(files)
        return cls(**{measure: sum(getattr(file, measure) for file in listed) for measure in MEASURES})


class Split(Weight):
    parts: dict[Category, Weight]
    """They sum to the whole, in each measure."""


class Finding(Value):
    kind: str
    message: str
    """The cause and the next step. It holds no name from the archive; those are in `files`."""
    files: tuple[str, ...] = ()


class Problem(Finding):
    fails: bool = True
    """False for a fault that stores accept and that may do no harm."""


class Saving(Finding):
    download_bytes: int
    basis: Literal["measured", "estimated"]


class Found(Value):
    """A runtime or a model, recognized by its content."""

    file: str
    what: str
    abi: str | None
    download_bytes: int | None
    """None for a runtime that is linked into other code."""


class Change(Value):
    name: str
    before_bytes: int
    after_bytes: int

    @property
    def change(self) -> int:
        return self.after_bytes - self.before_bytes


class Diff(Value):
    """Of download sizes, but for `installed`."""

    path: str
    download_change_bytes: int
    download: Change
    installed: Change
    parts: tuple[Change, ...]
    files: tuple[Change, ...]
    """Those that changed, the largest change first."""


class SizeReport(Value):
    status: Literal["passed", "failed"]
    path: str
    kind: str
    download_bytes: int
    """The most that one device downloads. `--budget` holds this."""
    installed_bytes: int
    estimated: bool
    """Whether some download sizes come from samples."""
    abi: str | None
    """The ABI that those figures are for; None where every device gets the whole."""
    budget_bytes: int | None
    total: Split
    abis: dict[str, Split]
    """What each ABI's devices get once the app is split by ABI."""
    runtimes: tuple[Found, ...]
    models: tuple[Found, ...]
    problems: tuple[Problem, ...]
    savings: tuple[Saving, ...]
    baseline: Diff | None
    outlook: tuple[Stage, ...]
    """For a bundle: its download together with a runtime."""
    files: list[File]

    @property
    def delivered(self) -> Split:
        return self.abis[self.abi] if self.abi else self.total
