"""The seams: what a format and a device provide."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from mobilepack.core.model import Exported, ExportRequest, Route
from mobilepack.core.results import Place


@dataclass(frozen=True)
class Pin:
    """The Python packages that hold one very version of a runtime."""

    requirements: tuple[str, ...]
    """As pip takes them, NumPy included."""
    python: tuple[str, ...] = ()
    """The Python versions that have wheels for them; empty if any will do."""
    bare: tuple[str, ...] = ()
    """Those of `requirements` whose own dependencies the runner never imports, and which are left out."""
    finish: Callable[[Path], None] | None = None
    """Called on a new environment's folder, once its packages are in."""


@dataclass(frozen=True)
class Abilities:
    """What a format's runtime does well, which is what the optimizer plans for."""

    integer_weights: bool = True
    """It can compute in float from weights that are stored as integers."""
    integer_activations: bool = False
    """It has fast int8 kernels, for inputs whose ranges are fixed."""
    dynamic_ranges: bool = False
    """It has a fast int8 linear layer that finds its input's range as it runs."""
    half_arithmetic: bool = False
    """It is fastest in float16."""


@dataclass(frozen=True)
class Format:
    """The light facts about a format: `FORMAT` in formats/<name>/__init__.py, which imports no framework.

    The rest of the folder is loaded on demand, by file name: `export.py` (an Exporter), `manifest.py`
    (Manifests) and `runner.py` (see runtimes/worker.py); and where the format has them, `probe.py` (a Prober),
    `lowering.py`, `facts.py`, `reduce.py` and `glue.py`.
    """

    name: str
    suffix: str
    runtime: str
    """The runtime's name as people say it."""
    versions: Mapping[str, str]
    """The default runtime version of each platform that the format serves."""
    pin: Callable[[str], Pin]
    """The packages that run a file for this runtime version. Raises MobilepackError for an unknown one."""
    routes: tuple[Route, ...]
    """The captures that `export` takes, best first."""
    manifest_file: str
    needs: tuple[str, ...] = ()
    """The modules that `export` imports, beyond mobilepack's own dependencies."""
    extra: str | None = None
    """The install extra that brings them."""
    max_bytes: int = 2**31 - 1
    """The most that the weights may weigh."""
    native_hosts: tuple[str, ...] = ("linux", "darwin")
    """The systems on which `runner.py` runs the vendor's runtime; elsewhere it evaluates the program."""
    default_for: tuple[str, ...] = ()
    """The platforms on which it is the default."""
    warnings: Mapping[str, str] = field(default_factory=dict)
    """What every user of the format on a platform must be told."""
    abilities: Abilities | None = None
    """Set where `--optimize` reaches the format, which then has a `lowering.py`."""

    @property
    def host_place(self) -> Place:
        return "host" if sys.platform in self.native_hosts else "evaluated"


class Exporter(Protocol):
    def export(self, request: ExportRequest) -> Exported:
        """Write the model file. Any exception means that this route failed; the next one is tried."""


class Manifests(Protocol):
    def read(self, model_path: Path, runtime_version: str) -> str:
        """The operators of the shipped file, in the vendor's own syntax."""

    def merge(self, manifests: Sequence[str]) -> str:
        """One manifest that serves all. Imports no framework."""


class Prober(Protocol):
    def tap(self, model_path: Path, tensors: Sequence[str], destination: Path) -> list[str]:
        """Copy the model with these inner tensors as its outputs. Returns those that the file still has."""


class Device(Protocol):
    """Somewhere to run a job. The files are described in docs/exchange.md."""

    @property
    def name(self) -> str: ...

    @property
    def place(self) -> Place: ...

    def run(self, job: Path, result: Path) -> None:
        """Run the job folder, and fill the empty result folder with `result.json` and the outputs.

        Raises NotRun when the device or a tool is at fault, and RuntimeFailed when the runtime crashed.
        """
