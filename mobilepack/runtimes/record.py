"""The folder that `mobilepack runtime` writes: what ships, and `runtime.json`."""

import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from mobilepack.core.errors import MobilepackError
from mobilepack.core.files import sha256
from mobilepack.core.value import Value

RECORD_FILE = "runtime.json"


class Served(Value):
    """A bundle whose operators the library was built for, or on which it has been verified."""

    name: str = ""
    sha256: str
    """Of the bundle's model file."""
    verified_on: tuple[str, ...] = ()


class RuntimeRecord(Value):
    format: str
    runtime: str
    version: str
    target: str
    library: str
    """The file or folder that ships, beside this record."""
    sha256: str
    library_bytes: int
    download_bytes: int
    manifest: str
    verified: bool = False
    """Whether every one of `bundles` has passed `verify --runtime` on this very library."""
    bundles: tuple[Served, ...]
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Runtime:
    path: Path
    record: RuntimeRecord

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def library(self) -> Path:
        return self.path / self.record.library

    @property
    def format(self) -> str:
        return self.record.format

    @property
    def version(self) -> str:
        return self.record.version

    @property
    def target(self) -> str:
        return self.record.target


def open_runtime(path: str | os.PathLike[str]) -> Runtime:
    runtime = Runtime(Path(path), _read(Path(path)))
    if not runtime.library.exists() or sha256(runtime.library) != runtime.record.sha256:
        raise MobilepackError(
            f"{runtime.library} is missing, or is not the library that was built. Run `mobilepack runtime` again."
        )
    return runtime


def mark_verified(path: str | os.PathLike[str], bundle_sha256: str, device_names: Iterable[str]) -> Runtime:
    """Record that the bundle with this model file passed on the library, on these devices."""
    runtime = open_runtime(path)
    return _write(
        runtime.path, runtime.record, [Served(sha256=bundle_sha256, verified_on=tuple(device_names))]
    )


def check_destination(folder: Path) -> None:
    """Only an empty folder, or an earlier result, is written to."""
    if (folder / RECORD_FILE).exists():
        _read(folder)
    elif folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise MobilepackError(
            f"{folder} holds other files, and is not a runtime folder. Choose another with -o."
        )


def publish(folder: Path, product: Path, record: RuntimeRecord) -> Runtime:
    """Replace an earlier result. What was verified stays so only if the library is the same to the byte."""
    check_destination(folder)
    earlier = _read(folder) if (folder / RECORD_FILE).exists() else None
    folder.mkdir(parents=True, exist_ok=True)
    if earlier and (folder / earlier.library).is_dir():
        shutil.rmtree(folder / earlier.library)
    elif earlier:
        (folder / earlier.library).unlink(missing_ok=True)
    # The record goes first: a copy that is cut short then fails its hash, and can be replaced.
    runtime = _write(folder, record, earlier.bundles if earlier and earlier.sha256 == record.sha256 else ())
    (shutil.copytree if product.is_dir() else shutil.copy)(product, runtime.library)
    return runtime


def _read(folder: Path) -> RuntimeRecord:
    file = folder / RECORD_FILE
    if not file.is_file():
        raise MobilepackError(
            f"{folder} has no {RECORD_FILE}. Name the folder that `mobilepack runtime` wrote."
        )
    try:
        record = RuntimeRecord.model_validate_json(file.read_bytes())
    except ValidationError as error:
        raise MobilepackError(
            f"{file} is damaged ({error.errors()[0]['msg']}). Remove it and build again."
        ) from None
    if record.library in ("", "..") or Path(record.library).name != record.library:
        raise MobilepackError(f"{file} names a library outside its folder. Remove it and build again.")
    return record


def _write(folder: Path, record: RuntimeRecord, passes: Iterable[Served]) -> Runtime:
    bundles = {served.sha256: served for served in record.bundles}
    for passed in passes:
        if passed.verified_on:
            known = bundles.get(passed.sha256, passed)
            devices = tuple(dict.fromkeys((*known.verified_on, *passed.verified_on)))
            bundles[passed.sha256] = known.model_copy(update={"verified_on": devices})
    verified = all(served.verified_on for served in bundles.values())
    record = record.model_copy(update={"bundles": tuple(bundles.values()), "verified": verified})
    scratch = folder / f".{RECORD_FILE}.{os.getpid()}"
    scratch.write_text(record.model_dump_json(indent=2) + "\n", encoding="utf-8")
    scratch.replace(folder / RECORD_FILE)
    return Runtime(folder, record)
