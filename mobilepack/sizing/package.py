"""An app, library or bundle, opened: which of its files reach a device, and what they take there."""

import plistlib
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from mobilepack.binary import archive, macho
from mobilepack.binary.archive import Refused
from mobilepack.binary.blob import CHUNK, Blob, Damaged, open_blob
from mobilepack.bundle.folder import APP_DIR, RECORD_FILE, open_bundle
from mobilepack.core.errors import MobilepackError
from mobilepack.core.record import Record
from mobilepack.sizing import contents, models, scan
from mobilepack.sizing.results import MEASURES, File

Kind = Literal["APK", "AAB", "AAR", "IPA", "iOS app", "bundle", "archive", "folder", "library", "model"]
OVERHEAD = "(zip headers, padding and signature)"
ANDROID: tuple[Kind, ...] = ("APK", "AAB", "AAR")

# What the build tools and the stores pass on. The rest is headers, symbols, mappings and signatures.
_SHIPPED: dict[Kind, str] = {
    "AAB": r"(?!BUNDLE-METADATA/|META-INF/)[^/]+/",
    "AAR": r"(jni|libs|assets|res)/|classes\.jar$|AndroidManifest\.xml$",
    "IPA": r"Payload/",
}
_ABI_FOLDER: dict[Kind, str] = {"APK": r"lib/([^/]+)/", "AAB": r"[^/]+/lib/([^/]+)/", "AAR": r"jni/([^/]+)/"}


@dataclass
class Package:
    kind: Kind
    files: list[File]
    record: Record | None = None
    named: dict[str, File] = field(init=False)

    def __post_init__(self) -> None:
        self.named = {file.name: file for file in self.files}

    def read(self, name: str) -> bytes:
        """The start of one of its files, or nothing."""
        if (file := self.named.get(name)) is None or file.open is None:
            return b""
        with file.open() as blob:
            return blob.head(CHUNK)

    @property
    def oldest_ios(self) -> str | None:
        lists = [name for name in self.named if re.fullmatch(r"(Payload/[^/]+/)?Info\.plist", name)]
        with suppress(
            Exception
        ):  # plistlib raises what its parsers raise, and the store checks this file itself
            version = plistlib.loads(self.read(lists[0]))["MinimumOSVersion"]
            return version if re.fullmatch(r"\d+(\.\d+)*", version) else None
        return None


@contextmanager
def opened(path: Path) -> Iterator[Package]:
    """With each file examined. They can be read again until the block ends."""
    try:
        if path.is_dir():
            yield _examined(_folder(path))
        elif not path.is_file():
            raise MobilepackError(f"There is no file or folder {path}. Check the path.")
        else:
            with open_blob(path) as blob:
                yield _examined(_file(path, blob))
    except Damaged as damage:
        raise MobilepackError(f"{path} is damaged: {damage}. Build, copy or download it again.") from None
    except Refused as reason:
        raise MobilepackError(
            f"{path} is refused: it {reason}. No app is like that; check the path."
        ) from None


def _folder(path: Path) -> Package:
    if (path / "Info.plist").is_file() and path.resolve().suffix.lower() == ".app":
        return Package("iOS app", scan.folder_files(path))
    if (path / RECORD_FILE).exists() or any(path.glob(f"*/{RECORD_FILE}")):
        return Package("bundle", scan.folder_files(path), open_bundle(path).record)
    if not (files := scan.folder_files(path)):
        raise MobilepackError(f"{path} is empty. Name an app, a library or a bundle.")
    return Package("folder", files)


def _file(path: Path, blob: Blob) -> Package:
    files = scan.archive_files(archive.entries(blob)) if blob.head(4) in archive.MAGIC else []
    kind = _archive_kind({file.name for file in files}, path.suffix.lower())
    if kind == "archive":
        alone = [scan.disk_file(path, path.name)]
        if model := contents.read_model(blob, str(path)):
            beside = (name for name in model.companions if Path(name).name == name)
            return Package(
                "model", alone + [scan.disk_file(f, n) for n in beside if (f := path.with_name(n)).is_file()]
            )
        if contents.read_library(blob) or macho.slices(blob):
            return Package("library", alone)
        if not files:
            raise MobilepackError(
                f"{path} is not an app, a native library or a model. Name an APK, AAB, AAR, IPA, .app, .so or bundle."
            )
    return Package(kind, [*files, _overhead(blob, files, delivered=kind in ("APK", "archive"))])


def _archive_kind(names: set[str], suffix: str) -> Kind:
    if "BundleConfig.pb" in names or "base/manifest/AndroidManifest.xml" in names:
        return "AAB"
    if any(re.match(r"Payload/[^/]+\.app/", name) for name in names):
        return "IPA"
    if "classes.dex" not in names and ("classes.jar" in names or (names and suffix == ".aar")):
        return "AAR"
    return "APK" if "AndroidManifest.xml" in names or (names and suffix == ".apk") else "archive"


def _overhead(blob: Blob, files: Sequence[File], delivered: bool) -> File:
    """All that lies between the entries' data, so that the parts sum to the archive's size."""
    overhead = File(OVERHEAD, 0, blob.size - sum(file.packed_bytes for file in files), ships=delivered)
    if delivered:
        deflater, position = zlib.compressobj(wbits=-zlib.MAX_WBITS), 0
        for start, length in (*((file.offset or 0, file.packed_bytes) for file in files), (blob.size, 0)):
            gap = blob.window(position, start - position)
            overhead.download_bytes += sum(len(deflater.compress(chunk)) for chunk in gap.chunks())
            position = start + length
        overhead.download_bytes += len(deflater.flush())
    return overhead


def _examined(package: Package) -> Package:
    files, kind = package.files, package.kind
    shipped = _SHIPPED.get(kind, "")
    if package.record:
        shipped = f"({re.escape(package.record.model_file)}|{APP_DIR})(/|$)"
    for file in files:
        file.ships &= bool(re.match(shipped, file.name))
    scan.Scan(sum(file.packed_bytes for file in files)).examine_all([file for file in files if file.open])
    _join_models(files)
    for file in files:
        folder = re.match(_ABI_FOLDER[kind], file.name) if kind in ANDROID else None
        file.abi = folder[1] if folder else None
        if kind not in ANDROID:
            _abi_by_content(file)
        file.installed_bytes = _installed(file, kind) if file.ships else 0
    return package


def _abi_by_content(file: File) -> None:
    file.abi = file.library.abi if file.library else file.abi
    for member in file.members:
        _abi_by_content(member)


def _join_models(files: list[File]) -> None:
    named = {file.name: file for file in files}
    sizes = {file.name: file.unpacked_bytes for file in files}
    for file in files:
        _join_models(file.members)
        if file.model:
            file.model, companions, file.damage = models.joined(file.model, file.name, sizes)
            for name in companions:
                named[name].category = "models"


def _installed(file: File, kind: Kind) -> int:
    if kind == "APK":  # the APK stays on the device, and compressed libraries are unpacked beside it
        return file.packed_bytes + (file.unpacked_bytes if file.abi and file.compressed else 0)
    if kind in ANDROID:  # in the APK that is made from it, libraries are stored
        return file.unpacked_bytes if file.abi else file.packed_bytes
    return file.unpacked_bytes


def leaves(files: Sequence[File]) -> Iterator[File]:
    """The files, with each nested archive replaced by its members, which share its weight by their sizes."""
    for file in files:
        whole = sum(member.packed_bytes for member in file.members)
        if not whole:
            yield file
            continue
        done = 0
        for member in file.members:
            shares = {
                measure: (size := getattr(file, measure)) * (done + member.packed_bytes) // whole
                - size * done // whole
                for measure in MEASURES
            }
            done += member.packed_bytes
            inner = replace(member, name=f"{file.name}!{member.name}", abi=file.abi or member.abi, **shares)
            inner.ships, inner.estimated = file.ships, file.estimated
            yield from leaves([inner])
