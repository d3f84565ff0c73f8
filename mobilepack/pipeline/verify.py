"""`mobilepack verify`: a bundle's cases on the host and on devices."""

import contextlib
import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mobilepack import devices, formats
from mobilepack.bundle import writing
from mobilepack.bundle.folder import REPORT_FILE, Bundle, open_bundle, read_record
from mobilepack.core import progress
from mobilepack.core.errors import CheckFailed, MobilepackError, NotRun, os_errors_explained
from mobilepack.core.files import sha256
from mobilepack.core.protocols import Device
from mobilepack.core.results import Check, Place, Status
from mobilepack.core.value import Value
from mobilepack.pipeline import checking, explaining, photo_parity
from mobilepack.pipeline.running import Artifact, Run
from mobilepack.runtimes.record import Runtime, mark_verified, open_runtime

REPEATS = 10


class Verification(Value):
    status: Status
    bundle: str
    checks: tuple[Check, ...]
    """The host's first: it gives the export error. The others give the device error."""
    photos_checked: int = 0
    """How many cases were also made anew from their photos."""

    def error(self) -> MobilepackError | None:
        lines = [
            f"{check.where}: {check.status}. " + "\n".join(checking.findings(check))
            for check in self.checks
            if check.status != "passed"
        ]
        return checking.error_for(self.status, "\n".join(lines)) if lines else None


def verify(
    bundle: str | os.PathLike[str],
    device: str | Device | Sequence[str | Device] = (),
    *,
    runtime: str | os.PathLike[str] | None = None,
    repeats: int = REPEATS,
    report_photos: bool = False,
) -> Verification:
    """Raises CheckFailed on a mismatch and NotRun if a device could not be used; `inspect` shows the details."""
    wanted: Sequence[str | Device] = (
        [device] if isinstance(device, str) or not isinstance(device, Sequence) else device
    )
    result = verify_each(Path(bundle), wanted, Path(runtime) if runtime else None, repeats, report_photos)
    if error := result.error():
        raise error
    return result


@os_errors_explained()
def verify_each(
    path: Path, wanted: Sequence[str | Device], runtime: Path | None, repeats: int, report_photos: bool
) -> Verification:
    _check_manifest(Bundle(path, read_record(path)))
    bundle = open_bundle(path)
    artifact, cases, tolerance = Artifact.of(bundle), list(bundle.cases()), bundle.record.tolerance
    photos_checked = photo_parity.on_host(bundle, cases)
    reduced = open_runtime(runtime) if runtime else None
    wanted = _wanted_for(reduced, bundle, wanted) if reduced else wanted
    found, missing = _find(wanted, artifact)
    if reduced and "host" in wanted:
        found.insert(0, artifact.host)
    library = reduced.library if reduced else None
    optimization = bundle.record.optimization
    device_tolerance = (optimization and optimization.device_tolerance) or tolerance
    noise_limits = bundle.record.noise_limits

    def host_run() -> Run | None:
        return on_host.result()[1]

    def on(device: Device) -> Check:
        timed = repeats if device.place != "emulated" else 0
        photos = photo_parity.whole_photos(bundle, device)
        check, run = checking.check(
            artifact,
            device,
            cases,
            tolerance,
            host_run,
            timed,
            library,
            device_tolerance,
            photos,
            noise_limits,
        )
        if reduced:
            facts = {**check.facts, "runtime_download_bytes": str(reduced.record.download_bytes)}
            check = check.model_copy(update={"where": f"{check.where}, reduced runtime", "facts": facts})
        if check.status == "failed":
            return explaining.on_device(check, bundle, cases, device, host_run(), run, device_tolerance)
        return photo_parity.on_device(check, run, device_tolerance, noise_limits)

    progress.report(f"Running the cases on {', '.join(['the host', *(device.name for device in found)])}")
    with ThreadPoolExecutor() as pool:
        on_host = pool.submit(
            checking.check,
            artifact,
            artifact.host,
            cases,
            tolerance,
            repeats=0 if found else repeats,
            noise_limits=noise_limits,
        )
        if not all(getattr(device, "fits_photos", False) for device in found):
            on_host.result()  # all but the phones' harnesses would compete with it, and spoil its timings
        on_devices = list(pool.map(on, found))
    checks = (on_host.result()[0], *on_devices, *missing)
    status = checking.overall([check.status for check in checks])
    if runtime and status == "passed":
        mark_verified(runtime, sha256(bundle.model_path), [device.name for device in found])
    _record(bundle, checks, report_photos)
    return Verification(status=status, bundle=str(path), checks=checks, photos_checked=photos_checked)


def _find(wanted: Sequence[str | Device], artifact: Artifact) -> tuple[list[Device], list[Check]]:
    """The devices that are there, and a check that did not run for each that is not."""
    found: dict[str, Device] = {}
    missing = []
    for spec in (spec for spec in wanted if spec != "host"):
        try:
            found |= {
                device.name: device for device in (devices.find(spec) if isinstance(spec, str) else [spec])
            }
        except NotRun as error:
            runtime = f"{artifact.format.runtime} {artifact.version}"
            place: Place = "emulated" if spec == "arm64" else "device"
            missing.append(
                Check(where=str(spec), place=place, runtime=runtime, status="not run", reason=str(error))
            )
    return list(found.values()), missing


def _wanted_for(runtime: Runtime, bundle: Bundle, wanted: Sequence[str | Device]) -> Sequence[str | Device]:
    """The devices for a reduced runtime: by default, those that it was built for."""
    if runtime.format != bundle.record.format:
        raise MobilepackError(
            f"{runtime.path} holds {runtime.record.runtime}, and the bundle is for {bundle.record.runtime}. "
            "Build a runtime for it with `mobilepack runtime`."
        )
    kind = runtime.target.removeprefix("linux-").partition("-")[0]
    if unfit := [spec for spec in wanted if isinstance(spec, str) and spec.partition(":")[0] != kind]:
        raise MobilepackError(
            f"{runtime.path} is built for {runtime.target}, not for {unfit[0]}. Pass --device {kind}."
        )
    return wanted or [kind]


def _check_manifest(bundle: Bundle) -> None:
    """A manifest that was edited may lack an operator, which is worth naming."""
    record = bundle.record
    file = bundle.path / record.manifest_file
    if file.is_file() and sha256(file) != record.files.get(record.manifest_file):
        needed = formats.manifests(record.format).read(bundle.model_path, record.runtime_version)
        listed = set(re.findall(r"[\w:.]+", bundle.manifest))
        lacking = [word for word in dict.fromkeys(re.findall(r"[\w:.]+", needed)) if word not in listed]
        what = f"lacks {', '.join(lacking[:8])}" if lacking else "has been changed"
        raise CheckFailed(
            f"The manifest {file} {what}: its hash is not that of the model's own. Build again."
        )


def _record(bundle: Bundle, checks: Sequence[Check], report_photos: bool) -> None:
    """Keep the latest result from each place in bundle.json and the report, where the bundle can be written."""
    from mobilepack.report import bundle as report

    known = {check.where: check for check in bundle.record.checks}
    for check in checks:
        if check.status != "not run":
            layers = check.layers or (
                known["host"].layers if check.where == "host" and "host" in known else ()
            )
            known[check.where] = check.model_copy(update={"layers": layers})
    record = bundle.record.model_copy(update={"checks": tuple(known.values())})
    with contextlib.suppress(OSError):
        if read_record(bundle.path).files == record.files:  # a build may have replaced it meanwhile
            report.write(record, bundle.path, report_photos)
            files = {**record.files, REPORT_FILE: sha256(bundle.path / REPORT_FILE)}
            writing.write_record(bundle.path, record.model_copy(update={"files": files}))
