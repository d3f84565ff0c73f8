"""`mobilepack run`: one photo, sentence or .npz through a bundle."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mobilepack.bundle.folder import TOKENIZER_FILE, Bundle
from mobilepack.core.errors import MobilepackError, os_errors_explained
from mobilepack.core.results import Place
from mobilepack.core.signature import Tensors
from mobilepack.pipeline.load import load
from mobilepack.pipeline.running import Artifact
from mobilepack.report import predictions
from mobilepack.report.predictions import Detection, Score
from mobilepack.source import arrays


@dataclass(frozen=True)
class Prediction:
    outputs: Tensors
    top: list[Score] | None
    """For a classifier."""
    detections: list[Detection] | None
    """For a detector. With a photo as input, the boxes are in that photo's pixels."""
    place: Place


@os_errors_explained()
def run(
    bundle: str | os.PathLike[str],
    input: str | os.PathLike[str],
    *,
    top: int = 5,
    threshold: float = 0.3,
    draw: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
) -> Prediction:
    """`draw` is a picture to write with the boxes or masks; `out` an .npz to write with the outputs."""
    for written in (draw, out):
        if written and Path(written).resolve() == Path(os.fspath(input)[:250]).resolve():
            raise MobilepackError(f"{written} is the input, and would be overwritten. Name another file.")
    with load(bundle) as model:
        inputs, photo = _read(model.bundle, os.fspath(input))
        outputs = model.run(inputs)
    record, labels = model.bundle.record, model.bundle.labels
    detections = predictions.detections(outputs, labels, threshold)
    if photo and record.image:
        from mobilepack.report import drawing

        detections = detections and drawing.onto_photo(detections, photo.size, record.image)
        if draw:
            drawing.draw(photo, record.image, outputs, detections, Path(draw))
    elif draw:
        raise MobilepackError("--draw needs a photo as the input. Pass one, or leave it out.")
    if out:
        named: dict[str, Any] = outputs
        with Path(out).open("wb") as stream:
            np.savez(stream, **named)
    scores = predictions.top_scores(outputs, labels, top) if detections is None else None
    return Prediction(outputs, scores, detections, Artifact.of(model.bundle).host.place)


def _read(bundle: Bundle, given: str) -> tuple[Tensors, Any]:
    """The inputs, and the decoded photo if there was one."""
    record, path = bundle.record, Path(given)
    names = [spec.name for spec in record.signature.inputs]
    if path.suffix.lower() in arrays.SUFFIXES:
        found = arrays.read_arrays(path)
        own = {key.removeprefix("input/"): array for key, array in found.items() if key.startswith("input/")}
        return arrays.match(own or found, names, given), None
    if record.image:
        from mobilepack.source import photos

        photo = photos.decode(path)
        return {names[0]: photos.fit(photo, record.image)}, photo
    if record.text:
        from mobilepack.source.text import Encoder, read_text

        is_file = path.suffix.lower() == ".txt" and (" " not in given or os.access(path, os.F_OK))
        text = read_text(path).strip() if is_file else given
        return Encoder(read_text(bundle.path / TOKENIZER_FILE), record.text)(text), None
    raise MobilepackError(
        f"This bundle takes tensors ({', '.join(map(str, record.signature.inputs))}), and has no recipe for a photo "
        "or text. Pass an .npz file, or build with photos or text as --samples."
    )
