"""Photo-in parity: a whole photo must give the same answer as the pixels that the desktop made of it."""

from collections.abc import Sequence

import numpy as np

from mobilepack.bundle.folder import Bundle
from mobilepack.core.errors import CheckFailed, MobilepackError
from mobilepack.core.model import Case
from mobilepack.core.protocols import Device
from mobilepack.core.results import Check
from mobilepack.parity.comparer import compare
from mobilepack.pipeline.running import Artifact, Run
from mobilepack.source import photos

_SENT = 2  # a decoded photo can weigh 50 MB


def on_host(bundle: Bundle, cases: Sequence[Case]) -> int:
    """Each photo, decoded and resized as the bundle specifies, must give its case's pixels."""
    recipe = bundle.record.image
    pairs = [(info.photo, case) for info, case in zip(bundle.record.cases, cases, strict=True) if info.photo]
    if not recipe or not pairs:
        return 0
    for file, case in pairs:
        bundle.check_file(file)
        [pixels] = case.inputs.values()
        # JPEG decoders differ by a level or two.
        if (gap := abs(photos.read_pixels(bundle.path / file, recipe).astype(int) - pixels).mean()) > 1:
            raise CheckFailed(
                f"The photo '{case.name}' now gives other pixels than at build time, by {gap:.1f} levels on average. "
                "The cause is preprocessing: the recipe in bundle.json or Pillow has changed. Build again."
            )
    return len(pairs)


def on_device(check: Check, bundle: Bundle, device: Device, run: Run | None, tolerance: float) -> Check:
    """Have a harness resize photos with the code that the app ships. `run` is its tensor-in run."""
    record = bundle.record
    files = {info.name: bundle.path / info.photo for info in record.cases if info.photo}
    if not run or not files or not getattr(device, "fits_photos", False):
        return check
    name = record.signature.inputs[0].name
    cases = {case: {name: np.array(photos.decode(files[case]))[None]} for case in list(files)[:_SENT]}
    try:
        fitted = Artifact.of(bundle).run(device, cases, image=record.image)
    except MobilepackError as error:
        return check.model_copy(
            update={"status": "not run", "reason": f"The photos could not be run. {error}"}
        )
    comparison = compare({case: run.outputs[case] for case in cases}, fitted.outputs, tolerance)
    if comparison.status != "failed":
        return check.model_copy(update={"facts": {**check.facts, "photos_checked": str(len(cases))}})
    cause = "preprocessing: the device is right on the desktop's pixels, but resizes photos differently."
    return check.model_copy(update={"status": "failed", "reason": comparison.problems[0], "causes": (cause,)})
