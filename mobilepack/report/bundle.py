"""A bundle's report.html, drawn from its record."""

import base64
import io
import math
from dataclasses import dataclass
from pathlib import Path

from mobilepack.bundle.folder import REPORT_FILE
from mobilepack.core.errors import MobilepackError
from mobilepack.core.record import Record
from mobilepack.core.results import Check, Comparison, Status
from mobilepack.report import charts, treemap
from mobilepack.report.page import render
from mobilepack.sizing.models import read_model_at
from mobilepack.sizing.outlook import outlook

_WORST_SHOWN = 4
_THUMBNAIL = (240, 240)
_PLACES = {
    "host": "the vendor's runtime on this computer",
    "evaluated": "the saved program, evaluated by mobilepack without the vendor's runtime",
    "emulated": "an emulated processor, not a phone",
    "simulator": "a simulator, not a phone",
    "device": "a real device",
}


@dataclass(frozen=True)
class _Sample:
    name: str
    error: float
    picture: str | None


def write(record: Record, folder: Path, photos: bool = False) -> None:
    """People share reports, so the samples' pictures are embedded only when `photos` asks for them."""
    try:
        model = read_model_at(folder / record.model_file)
    except (OSError, MobilepackError):  # the report of a failed build must still appear
        model = None
    pictures = {case.name: folder / case.photo for case in record.cases if photos and case.photo}
    status, headline = _verdict(record.checks)
    comparisons = (
        each for check in record.checks for each in (check.against_eager, check.against_host) if each
    )
    errors = [output.error for comparison in comparisons for output in comparison.outputs]
    page = render(
        "bundle.html",
        record=record,
        status=status,
        headline=headline,
        largest_error=max(errors, key=_badness, default=None),
        model=model,
        stages=outlook(record, len(model.operators) if model else 0),
        tiles=treemap.tiles(treemap.layer_nodes(model)) if model else [],
        plot=charts.trade_off_plot(record.optimization) if record.optimization else None,
        worst=lambda comparison: _worst(comparison, pictures),
        places=_PLACES,
        charts=charts,
        tone=treemap.tone_of,
    )
    (folder / REPORT_FILE).write_bytes(page)


def _verdict(checks: tuple[Check, ...]) -> tuple[Status, str]:
    def where(status: Status) -> str:
        names = dict.fromkeys(check.where for check in checks if check.status == status)
        return "; ".join(f"the {name}" if name.startswith("host") else name for name in names)

    if failed := where("failed"):
        return "failed", f"The check failed on {failed}."
    if not checks:
        return "not run", "This bundle has not been checked."
    if missing := where("not run"):
        return "not run", f"The check could not run on {missing}."
    if all(check.place == "evaluated" for check in checks):
        return "passed", "The saved program matches the original model. No vendor's runtime has run it."
    phone = "" if any(check.place == "device" for check in checks) else " It has not run on a real device."
    return "passed", f"Within tolerance of the original model on {where('passed')}.{phone}"


def _badness(error: float) -> float:
    return math.inf if math.isnan(error) else error


def _worst(comparison: Comparison, pictures: dict[str, Path]) -> list[_Sample]:
    ranked = sorted(comparison.cases.items(), key=lambda case: -_badness(case[1]))[:_WORST_SHOWN]
    return [_Sample(name, error, _thumbnail(pictures.get(name))) for name, error in ranked]


def _thumbnail(photo: Path | None) -> str | None:
    """Encoded anew, so that it carries none of the photo's metadata."""
    if photo is None or not photo.is_file():
        return None
    from mobilepack.source.photos import decode

    image = decode(photo)
    image.thumbnail(_THUMBNAIL)
    image.info.clear()
    image.save(encoded := io.BytesIO(), "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"
