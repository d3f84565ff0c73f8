"""Writing the parts of a bundle that no format owns."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mobilepack.bundle.folder import CASES_DIR, RECORD_FILE
from mobilepack.core.files import files_under, sha256
from mobilepack.core.model import Case
from mobilepack.core.record import CaseInfo, Record

_WARNING = (
    "These test cases are made from your samples. They are for `mobilepack verify`: do not ship them.\n"
)


def write_text(folder: Path, name: str, text: str) -> None:
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(text, encoding="utf-8", newline="\n")


def write_cases(folder: Path, cases: Sequence[Case], photos: Mapping[str, Path]) -> tuple[CaseInfo, ...]:
    """`photos` holds the file of each case that has one, by the case's name."""
    write_text(folder, f"{CASES_DIR}/DO_NOT_SHIP.txt", _WARNING)
    infos = []
    for number, case in enumerate(_worth_keeping(cases)):
        stem = f"{CASES_DIR}/case_{number:02}"
        arrays: dict[str, Any] = {f"input/{name}": array for name, array in case.inputs.items()}
        arrays |= {f"output/{name}": array for name, array in case.outputs.items()}
        np.savez(folder / f"{stem}.npz", **arrays)
        copy = None
        if photo := photos.get(case.name):
            copy = stem + photo.suffix.lower()
            shutil.copyfile(photo, folder / copy)
        infos.append(CaseInfo(name=case.name, file=f"{stem}.npz", origin=case.origin, photo=copy))
    return tuple(infos)


def _worth_keeping(cases: Sequence[Case]) -> list[Case]:
    """The top of a dynamic range has been checked on the host, and would take an emulator minutes."""
    sizes = [sum(array.size for array in case.inputs.values()) for case in cases]
    limit = 8 * sorted(sizes)[-2:][0]
    return [case for case, size in zip(cases, sizes, strict=True) if case.origin == "sample" or size <= limit]


def seal(folder: Path, record: Record) -> Record:
    """Hash every file of a new bundle, and write its record."""
    hashes = {file.relative_to(folder).as_posix(): sha256(file) for file in files_under(folder)}
    record = record.model_copy(update={"files": hashes})
    write_record(folder, record)
    return record


def write_record(folder: Path, record: Record) -> None:
    temporary = folder / f".{RECORD_FILE}.new"
    temporary.write_text(record.model_dump_json(indent=1, exclude_none=True) + "\n", encoding="utf-8")
    temporary.replace(folder / RECORD_FILE)
