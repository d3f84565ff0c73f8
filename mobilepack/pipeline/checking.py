"""Running cases somewhere, and judging what comes back."""

from collections.abc import Callable, Sequence
from pathlib import Path

from mobilepack.core.errors import CheckFailed, MobilepackError, NotRun
from mobilepack.core.model import Case
from mobilepack.core.protocols import Device
from mobilepack.core.results import Check, Comparison, Status
from mobilepack.parity.comparer import compare
from mobilepack.parity.noise import Noise
from mobilepack.pipeline.running import Artifact, Run
from mobilepack.runtimes.exchange import Photos

DIFFERENT_FILE = "a different file: the device loaded a model whose hash is not this bundle's. Copy it again."


def check(
    artifact: Artifact,
    device: Device,
    cases: Sequence[Case],
    tolerance: float,
    host: Callable[[], Run | None] = lambda: None,
    repeats: int = 0,
    library: Path | None = None,
    device_tolerance: float | None = None,
    photos: Photos | None = None,
    noise_limits: Noise | None = None,
) -> tuple[Check, Run | None]:
    """With the host's own run, the verdict is on the device error; without it, on the error from eager.

    `host` is asked only when the device is done, so that the two can work at once.
    """
    runtime = f"{artifact.format.runtime} {artifact.version}"
    blank = Check(where=device.name, place=device.place, runtime=runtime, status="not run")
    try:
        run = artifact.run(
            device, {case.name: case.inputs for case in cases}, repeats, library, photos=photos
        )
    except MobilepackError as error:
        status = "failed" if isinstance(error, CheckFailed) else "not run"
        return blank.model_copy(update={"status": status, "reason": str(error)}), None
    eager = compare({case.name: case.outputs for case in cases}, run.outputs, tolerance, noise_limits)
    ours = host()
    against_host = (
        compare(ours.outputs, run.outputs, device_tolerance or tolerance, noise_limits) if ours else None
    )
    version = run.result.runtime_version or artifact.version
    place = "evaluated" if "evaluated" in version and device.place == "host" else device.place
    measured = place in ("host", "simulator", "device")
    found = {
        "status": (against_host or eager).status if run.same_file else "failed",
        "runtime": f"{artifact.format.runtime} {version}",
        "place": place,
        "against_eager": eager,
        "against_host": against_host,
        "causes": () if run.same_file else (DIFFERENT_FILE,),
        "timings": run.result.timings_ms if measured else None,
        "peak_memory_bytes": run.result.peak_memory_bytes if measured else None,
        "facts": run.result.device,
    }
    return blank.model_copy(update=found), run


def verdict(check: Check) -> Comparison | None:
    return check.against_host or check.against_eager


def worst_case(check: Check, cases: Sequence[Case]) -> Case:
    """Among the real samples if any of them is wrong, since the user knows those."""
    comparison = verdict(check)
    errors = comparison.cases if comparison else {}
    tolerance = comparison.outputs[0].tolerance if comparison and comparison.outputs else 0
    return max(
        cases,
        key=lambda c: (errors.get(c.name, 0) > tolerance and c.origin == "sample", errors.get(c.name, 0)),
    )


def findings(check: Check) -> list[str]:
    """Why a check did not pass, a sentence or two on each line."""
    comparison = verdict(check)
    lines = [check.reason] if check.reason else list(comparison.problems[:4]) if comparison else []
    if check.first_diverging_layer:
        lines.append(f"The first layer that diverges is '{check.first_diverging_layer}'.")
    return lines + [f"Likely cause: {cause}" for cause in check.causes]


def overall(statuses: Sequence[Status]) -> Status:
    return "failed" if "failed" in statuses else "not run" if "not run" in statuses else "passed"


def error_for(status: Status, message: str) -> MobilepackError:
    return CheckFailed(message) if status == "failed" else NotRun(message)
