"""What checks and builds found. `bundle.json`, `--json` and the HTML report all show these values."""

from typing import Literal

from mobilepack.core.value import Value

Status = Literal["passed", "failed", "not run"]
Place = Literal["host", "evaluated", "emulated", "simulator", "device"]
"""Where outputs came from. Evaluated: mobilepack interpreted the saved program, with no vendor runtime."""


class OutputError(Value):
    """How far one output is from its reference, over all cases."""

    name: str
    error: float
    """The largest difference, relative to the reference's scale."""
    tolerance: float
    worst_case: str
    top1_agreement: float | None = None
    top5_agreement: float | None = None


class Comparison(Value):
    status: Status
    outputs: tuple[OutputError, ...] = ()
    cases: dict[str, float] = {}
    """The largest error of each case, by the case's name."""
    problems: tuple[str, ...] = ()
    """Why it did not pass."""
    notes: tuple[str, ...] = ()
    """Differences that are not defects, such as near ties."""


class LayerError(Value):
    module: str
    """The user's own name for it."""
    error: float


class Timings(Value):
    """In milliseconds."""

    load: float
    first_run: float
    median: float
    p90: float


class Check(Value):
    """One run of a bundle's cases, judged."""

    where: str
    """Such as "host", "arm64 Cortex-A53" or "Pixel 8 (SERIAL)"."""
    place: Place
    runtime: str
    """Name and version, as the runtime itself reported them."""
    status: Status
    reason: str | None = None
    """Why the cases did not run."""
    against_eager: Comparison | None = None
    """On the host, this is the export error."""
    against_host: Comparison | None = None
    """The device error."""
    causes: tuple[str, ...] = ()
    """The usual causes that explain a mismatch."""
    layers: tuple[LayerError, ...] = ()
    first_diverging_layer: str | None = None
    timings: Timings | None = None
    """Never given for an emulated or evaluated run."""
    peak_memory_bytes: int | None = None
    facts: dict[str, str] = {}


class TradeOff(Value):
    """One candidate file that was measured."""

    label: str
    download_bytes: int
    latency_ms: float | None = None
    drop: float
    """Points lost against the float model, on samples not used for calibration."""
    chosen: bool = False


class Optimization(Value):
    goal: Literal["size", "speed"]
    max_drop: float
    measure: str
    """What `drop` measures."""
    trade_offs: tuple[TradeOff, ...]
    tolerance: float | None = None
    """The error from eager that parity allows this file; None if it is the float model."""
    device_tolerance: float | None = None
    """The error from the host that a device is allowed, if less: a file that computes in float needs no more."""
    noise_limits: dict[str, dict[str, float]] = {}
    """By case and output, the typical error that parity allows, where `tolerance` is too wide to catch a fault."""
    notes: tuple[str, ...] = ()


class FormatChoice(Value):
    """One row of the table that `--format auto` chose from."""

    format: str
    download_bytes: int | None = None
    latency_ms: float | None = None
    timed_on: str | None = None
    drop: float | None = None
    error: float | None = None
    problem: str | None = None
    chosen: bool = False
