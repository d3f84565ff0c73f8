"""A bundle on disk, opened with its hashes checked."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from mobilepack.core.errors import MobilepackError
from mobilepack.core.files import sha256
from mobilepack.core.model import Case
from mobilepack.core.record import FORMAT_VERSION, Record

RECORD_FILE = "bundle.json"
REPORT_FILE = "report.html"
APP_DIR = "app"
"""What goes into the app beside the model: labels, tokenizer, generated code."""
CASES_DIR = "testing"
"""The user's data, which must not ship."""
EXTRAS_DIR = "extras"
TOKENIZER_FILE = f"{APP_DIR}/tokenizer.json"
LABELS_FILE = f"{APP_DIR}/labels.txt"


@dataclass(frozen=True)
class Bundle:
    path: Path
    record: Record

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def model_path(self) -> Path:
        return self.path / self.record.model_file

    @property
    def manifest(self) -> str:
        return (self.path / self.record.manifest_file).read_text(encoding="utf-8")

    @property
    def labels(self) -> list[str] | None:
        file = self.record.labels_file
        return (self.path / file).read_text(encoding="utf-8").split("\n")[:-1] if file else None

    def cases(self) -> Iterator[Case]:
        for info in self.record.cases:
            self.check_file(info.file)
            with np.load(self.path / info.file) as arrays:
                inputs, outputs = (
                    {key.removeprefix(side): arrays[key] for key in arrays if key.startswith(side)}
                    for side in ("input/", "output/")
                )
            yield Case(info.name, inputs, outputs, info.origin)

    def check_file(self, name: str) -> None:
        file = self.path / name
        if not file.is_file():
            raise MobilepackError(f"{file} is missing from its bundle. Restore it, or build again.")
        if sha256(file) != self.record.files.get(name):
            raise MobilepackError(
                f"{file} is not the file that was built and checked: its hash differs. "
                "Restore it, or build again."
            )


def read_record(path: Path) -> Record:
    file = path / RECORD_FILE
    if not file.is_file():
        inner = sorted(str(found.parent) for found in path.glob(f"*/{RECORD_FILE}"))
        step = (
            f"Name one of: {', '.join(inner)}." if inner else "Name the folder that `mobilepack build` wrote."
        )
        raise MobilepackError(f"{path} is not a bundle: it has no {RECORD_FILE}. {step}")
    try:
        fields = json.loads(file.read_bytes())
        if fields["format_version"] > FORMAT_VERSION:
            raise MobilepackError(
                f"{path} has bundle format {fields['format_version']}, and this mobilepack reads up to "
                f"{FORMAT_VERSION}. Upgrade mobilepack."
            )
        record = Record.model_validate(fields)
    except (ValueError, LookupError, TypeError) as error:
        detail = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
        raise MobilepackError(f"{file} is damaged ({detail}). Restore it, or build again.") from None
    named = [*record.files, record.model_file, record.manifest_file, record.labels_file or ""]
    if outside := [name for name in named if Path(name).is_absolute() or ".." in Path(name).parts]:
        raise MobilepackError(f"{file} names a file outside its bundle: {outside[0]}. Build again.")
    return record


def open_bundle(path: str | Path | Bundle, whole: bool = False) -> Bundle:
    """Check all that ships. The test cases are checked when they are read, so a bundle runs without them."""
    folder = Path(path)
    bundle = Bundle(folder, read_record(folder))
    for name in bundle.record.files:
        if whole or not name.startswith((f"{CASES_DIR}/", f"{EXTRAS_DIR}/", REPORT_FILE)):
            bundle.check_file(name)
    return bundle
