"""Photo-in parity: the code that an app ships must turn a photo into the desktop's answers."""

import math
import tempfile
from pathlib import Path

import numpy as np

from mobilepack.bundle.folder import Bundle
from mobilepack.core.errors import RuntimeFailed
from mobilepack.core.protocols import Device
from mobilepack.core.signature import Tensors
from mobilepack.devices.mobile import read_mobile_job
from mobilepack.parity.comparer import compare
from mobilepack.runtimes.exchange import read_outputs, read_result, write_job
from mobilepack.source import photos

_PHOTOS = 3
_PIXELS = 2_000_000
"""Larger photos are reduced first: they travel raw, and still need the same antialiasing."""
_WHOLE = " (whole photo)"


def problems(device: Device, bundle: Bundle, library: Path | None = None) -> list[str]:
    """Why photo-in parity fails. Empty if it holds, or if the bundle has no photos or the device no app code.

    Each photo runs twice on the device: resized there, and resized here. So the model's own error cancels.
    """
    record, recipe = bundle.record, bundle.record.image
    kept = [(info.name, info.photo) for info in record.cases if info.photo][:_PHOTOS]
    if not recipe or not kept or not getattr(device, "fits_photos", False):
        return []
    [pixels] = record.signature.inputs
    cases: dict[str, Tensors] = {}
    for name, file in kept:
        bundle.check_file(file)
        photo = photos.decode(bundle.path / file)
        photo = photo.reduce(math.ceil(math.sqrt(photo.width * photo.height / _PIXELS)))
        cases[name] = {pixels.name: photos.fit(photo, recipe)}
        cases[name + _WHOLE] = {pixels.name: np.asarray(photo)[None]}
    with tempfile.TemporaryDirectory() as folder:
        job, result = Path(folder, "job"), Path(folder, "result")
        result.mkdir()
        names = [spec.name for spec in record.signature.outputs]
        write_job(
            job, bundle.model_path, record.format, record.runtime_version, cases, names, library=library
        )
        spec = read_mobile_job(job)
        marked = tuple(case.model_copy(update={"photo": bool(n % 2)}) for n, case in enumerate(spec.cases))
        spec = spec.model_copy(update={"image": recipe, "cases": marked})
        (job / "job.json").write_text(spec.model_dump_json(exclude_none=True), encoding="utf-8")
        device.run(job, result)
        answer = read_result(result, spec)
        if answer.status != "ok":
            raise RuntimeFailed(f"{device.name} could not run a whole photo: {answer.error}")
        outputs = {
            name: record.signature.from_file(raw) for name, raw in read_outputs(result, answer).items()
        }
    here = {name: outputs[name] for name, _ in kept}
    there = {name: outputs[name + _WHOLE] for name, _ in kept}
    comparison = compare(here, there, record.tolerance)
    if comparison.status != "failed":
        return []
    return [
        f"preprocessing: photos resized on {device.name} give other answers than those resized on the desktop. "
        + " ".join(comparison.problems[:1])
    ]
