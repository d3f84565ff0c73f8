"""`mobilepack inspect`: what a model file is and what it needs, found without executing it."""

import os
import shlex
from pathlib import Path
from typing import Literal

from mobilepack import formats
from mobilepack.binary.archive import Refused
from mobilepack.bundle.folder import RECORD_FILE, open_bundle
from mobilepack.core.errors import MobilepackError
from mobilepack.core.files import total_bytes
from mobilepack.core.record import Record
from mobilepack.core.value import Value
from mobilepack.formats import facts
from mobilepack.formats.facts import ModelFacts, Need
from mobilepack.sizing.models import read_model_at
from mobilepack.sizing.pytorch_files import THIS_FILE
from mobilepack.sizing.units import printable


class Support(Value):
    """Which releases of one runtime load the file, by the versions that the file states. Nothing was run."""

    format: str
    runtime: str
    releases: str
    oldest: str | None
    needs: tuple[Need, ...]


class Inspection(ModelFacts):
    status: Literal["readable", "cannot load"]
    path: str
    bytes: int
    runtimes: tuple[Support, ...]
    problems: tuple[str, ...]
    """Why it will not load, each with the next step."""
    bundle: Record | None = None


class CannotLoad(MobilepackError):
    """The file is sound, but not for the runtime that it is meant for. `inspection` says what it is."""

    def __init__(self, inspection: Inspection) -> None:
        super().__init__("\n".join(map(printable, inspection.problems)))
        self.inspection = inspection


def inspect(path: str | os.PathLike[str], runtime_version: str | None = None) -> Inspection:
    """Raises MobilepackError for a file that is damaged, misnamed, or too new for `runtime_version`."""
    given = file = Path(path)
    if not given.exists():
        raise MobilepackError(f"There is no file {given}. Check the path.")
    record = None
    if given.is_dir() and ((given / RECORD_FILE).exists() or any(given.glob(f"*/{RECORD_FILE}"))):
        bundle = open_bundle(given)
        record, file = bundle.record, bundle.model_path
    model = _read(file)
    needs = facts.needs(model)
    format = record.format if record else model.format
    misnamed, notes = (
        _misnamed(file, model),
        [note.replace(THIS_FILE, shlex.quote(str(file))) for note in model.notes],
    )
    problems: list[str] = []
    if format:
        problems, doubts = _judge(format, needs.get(format, []), runtime_version)
        notes += doubts + ([f"{misnamed} Rename it."] if misnamed else [])
    elif misnamed or runtime_version:
        problems, notes = (
            [" ".join([misnamed or f"No phone's runtime loads {file}: {model.kind}.", *notes])],
            [],
        )
    inspection = Inspection(
        **dict(model.model_copy(update={"notes": tuple(notes)})),
        status="cannot load" if problems else "readable",
        path=str(given),
        bytes=max(sum(layer.bytes for layer in model.layers), total_bytes(file)),
        runtimes=tuple(_support(name, needed) for name, needed in needs.items()),
        problems=tuple(problems),
        bundle=record,
    )
    if problems:
        raise CannotLoad(inspection)
    return inspection


def _read(path: Path) -> ModelFacts:
    try:
        model = read_model_at(path) if path.is_dir() or path.is_file() else None
    except Refused as reason:
        raise MobilepackError(f"{path} is no model: it {reason}. Check the path.") from None
    if model is None:
        raise MobilepackError(
            f"{path} is not a model file of any kind that mobilepack knows, or is encrypted or compressed. "
            "Unpack it if it is an archive. For an app or a runtime library, use `mobilepack size`."
        )
    return model


def _misnamed(path: Path, model: ModelFacts) -> str | None:
    """An extension promises that one runtime loads the file."""
    promised = [format for format in formats.every() if format.suffix == path.suffix.lower()]
    if not promised or facts.needs(model).keys() & {format.name for format in promised}:
        return None
    return f"{path} is named {path.suffix}, but it is another kind of file: {model.kind}."


def _judge(format: str, needs: list[Need], version: str | None) -> tuple[list[str], list[str]]:
    """The problems and the doubts, for the version asked about, or else for each platform's usual one."""
    runtime = formats.get(format).runtime
    problems: list[str] = []
    doubts: list[str] = []
    for candidate in [version] if version else dict.fromkeys(formats.get(format).versions.values()):
        facts.release(candidate)
        if not facts.comparable(format, candidate) or not needs:
            doubts += [f"The file does not show whether {runtime} {version} loads it."] if version else []
        elif fault := facts.too_new(format, needs, candidate):
            (problems if version and fault[1] else doubts).append(fault[0])
    return problems, doubts


def _support(format: str, needs: list[Need]) -> Support:
    certain = [need for need in needs if need.certain]
    oldest = max((need.version for need in certain if need.version), key=facts.release, default=None)
    lacking = max((need.beyond for need in certain if need.beyond), key=facts.release, default=None)
    runtime = formats.get(format).runtime
    releases = (
        f"{facts.release_name(format, oldest)} or later"
        if oldest
        else f"{runtime}; the file does not say which release"
    )
    if lacking and (not oldest or facts.release(lacking) >= facts.release(oldest)):
        oldest, releases = None, f"no release up to {facts.release_name(format, lacking)}"
    return Support(format=format, runtime=runtime, releases=releases, oldest=oldest, needs=tuple(needs))
