"""`--format auto`: measure every format's bundle, and keep the best."""

from collections.abc import Sequence
from pathlib import Path

from mobilepack import devices
from mobilepack.bundle import writing
from mobilepack.bundle.folder import RECORD_FILE, Bundle
from mobilepack.core import progress
from mobilepack.core.errors import CheckFailed, MobilepackError
from mobilepack.core.protocols import Device
from mobilepack.core.record import Record
from mobilepack.core.results import FormatChoice
from mobilepack.pipeline import checking
from mobilepack.pipeline.building import Staged
from mobilepack.pipeline.running import Artifact
from mobilepack.pipeline.targets import Target
from mobilepack.report import bundle as report
from mobilepack.source.config import Options

_REPEATS = 30
_CLOSE = 1.03  # within this, the platform's default wins: the measures are no finer


def choose(
    options: Options, targets: Sequence[Target], results: Sequence[Staged], folder: Path
) -> tuple[str, Staged]:
    """Move the best bundle into `folder`: the smallest for `--optimize size`, and otherwise the fastest."""
    device = _attached(options.platform)
    rows = [_measure(target, result, device) for target, result in zip(targets, results, strict=True)]

    def rank(index: int) -> tuple[bool, float]:
        row, format = rows[index], targets[index].format
        cost = row.download_bytes if options.optimize == "size" else row.latency_ms
        # A format with a standing warning, such as a store's rule that it breaks, is never chosen unasked.
        return options.platform in format.warnings, (cost or float("inf")) / (
            _CLOSE if options.platform in format.default_for else 1
        )

    statuses = [result.checks[0].status if isinstance(result, Record) else None for result in results]
    usable = [index for index, row in enumerate(rows) if not row.problem]
    if not usable and options.skip_check:
        usable = [index for index, status in enumerate(statuses) if status == "not run"]
    if not usable:
        return "auto", (CheckFailed if "failed" in statuses else MobilepackError)(
            "No format passed.\n" + "\n".join(f"- {row.format}: {row.problem}" for row in rows)
        )
    best = min(usable, key=rank)
    rows[best] = rows[best].model_copy(update={"chosen": True})
    record = results[best]
    assert isinstance(record, Record)
    stand_in = (
        ()
        if device
        else (
            "No device is attached, so the host stood in for the timings. A phone may rank them otherwise.",
        )
    )
    record = record.model_copy(update={"choices": tuple(rows), "notes": record.notes + stand_in})
    folder.rmdir()
    targets[best].stage.folder.rename(folder)
    (folder / RECORD_FILE).unlink()
    report.write(record, folder, options.report_photos)
    return record.format, writing.seal(folder, record)


def _attached(platform: str) -> Device | None:
    try:
        return next((device for device in devices.find(platform) if device.place == "device"), None)
    except MobilepackError:
        return None


def _measure(target: Target, result: Staged, device: Device | None) -> FormatChoice:
    name = target.format.name
    if not isinstance(result, Record):
        return FormatChoice(format=name, problem=str(result).partition("\n")[0])
    check = result.checks[0]
    if check.status == "passed":
        progress.report(f"Timing the {name} bundle")
        bundle = Bundle(target.stage.folder, result)
        artifact = Artifact.of(bundle)
        if device or artifact.host.place == "host":
            cases = list(bundle.cases())
            check, _ = checking.check(
                artifact,
                device or artifact.host,
                cases,
                result.tolerance,
                repeats=_REPEATS,
                noise_limits=result.noise_limits,
            )
    trade_offs = result.optimization.trade_offs if result.optimization else ()
    return FormatChoice(
        format=name,
        download_bytes=result.download_bytes,
        latency_ms=check.timings.median if check.timings else None,
        timed_on=check.where if check.timings else None,
        drop=next((row.drop for row in trade_offs if row.chosen), None),
        error=max(check.against_eager.cases.values(), default=None) if check.against_eager else None,
        problem=None if check.status == "passed" else f"{check.status}: {checking.findings(check)[0]}",
    )
