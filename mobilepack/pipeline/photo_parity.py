"""Photo-in parity: a whole photo must give the same answer as the pixels that the desktop made of it."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from mobilepack.bundle.folder import Bundle
from mobilepack.core.errors import CheckFailed
from mobilepack.core.model import Case
from mobilepack.core.protocols import Device
from mobilepack.core.results import Check
from mobilepack.parity.comparer import compare
from mobilepack.parity.noise import Noise
from mobilepack.pipeline.running import Run
from mobilepack.runtimes.exchange import Photos
from mobilepack.source import photos

_SENT = 2  # a decoded photo can weigh 50 MB
_MAX_PIXELS = 13_000_000  # more would not fit in the heap that Android gives a process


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


def whole_photos(bundle: Bundle, device: Device) -> Photos | None:
    """For a harness to resize with the code that the app ships, in the same job as the other cases."""
    record = bundle.record
    if not record.image or not getattr(device, "fits_photos", False):
        return None
    name = record.signature.inputs[0].name
    decoded = ((info.name, photos.decode(bundle.path / info.photo)) for info in record.cases if info.photo)
    small = ((case, photo) for case, photo in decoded if photo.width * photo.height <= _MAX_PIXELS)
    return Photos(record.image, {case: {name: np.array(photo)[None]} for case, photo in islice(small, _SENT)})


def on_device(check: Check, run: Run | None, tolerance: float, noise_limits: Noise) -> Check:
    if not run or not run.from_photos:
        return check
    cases = run.from_photos
    comparison = compare({case: run.outputs[case] for case in cases}, cases, tolerance, noise_limits)
    if comparison.status != "failed":
        return check.model_copy(update={"facts": {**check.facts, "photos_checked": str(len(cases))}})
    cause = "preprocessing: the device is right on the desktop's pixels, but resizes photos differently."
    return check.model_copy(update={"status": "failed", "reason": comparison.problems[0], "causes": (cause,)})
