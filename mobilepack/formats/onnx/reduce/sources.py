"""Where ONNX Runtime's source and its dependencies come from: Debian's packages, or the vendor's own list."""

import hashlib
import io
import re
import shutil
import tempfile
import urllib.request
import zipfile
from pathlib import Path

from mobilepack.core import progress
from mobilepack.core.errors import MobilepackError, NotRun
from mobilepack.core.files import cached_folder
from mobilepack.runtimes import debian

_DEBIAN_RELEASE = "trixie"
# Folder: its name in the vendor's cmake/deps.txt, and Debian's source package.
_DEPENDENCIES = {
    "abseil": ("abseil_cpp", "abseil"),
    "cpuinfo": ("pytorch_cpuinfo", "cpuinfo"),
    "date": ("date", "howardhinnant-date"),
    "eigen": ("eigen", "eigen3"),
    "flatbuffers": ("flatbuffers", "flatbuffers"),
    "gsl": ("microsoft_gsl", "ms-gsl"),
    "mp11": ("mp11", None),
    "onnx": ("onnx", "onnx"),
    "protobuf": ("protobuf", "protobuf"),
    "safeint": ("safeint", "safeint"),
}
# Debian has mp11 only inside Boost, whose headers are an eighth of its source to download.
_BOOST = "libboost1.83-dev"


def checkout_in(source: Path) -> Path:
    """ONNX Runtime's own tree: `source` itself, or its part of a prepared folder."""
    for folder in (source, source / "onnxruntime"):
        if (folder / "VERSION_NUMBER").is_file():
            return folder
    raise MobilepackError(
        f"{source} is not ONNX Runtime's source: it has no VERSION_NUMBER. Name a checkout, or make a folder "
        "with `mobilepack runtime --prepare-source DIR`."
    )


def version_of(checkout: Path) -> str:
    version = (checkout / "VERSION_NUMBER").read_text(encoding="utf-8").strip()
    if not re.fullmatch(r"\d+\.\d+\.\d+", version):
        raise MobilepackError(f"{checkout / 'VERSION_NUMBER'} holds no version. Fetch the source again.")
    return version


def dependencies_in(source: Path) -> Path:
    """A prepared folder holds its own. A plain checkout's are downloaded once, as it lists them."""
    if checkout_in(source) != source:
        return source
    listing = (source / "cmake/deps.txt").read_text(encoding="utf-8")
    key = f"onnxruntime-dependencies-{hashlib.sha256(listing.encode()).hexdigest()[:12]}"
    return cached_folder("sources", key, lambda folder: _download(listing, folder))


def prepare_source(folder: Path) -> None:
    """Unpack Debian's source packages of ONNX Runtime and its dependencies, side by side."""
    if all((folder / name).is_dir() for name in ("onnxruntime", *_DEPENDENCIES)):
        return
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise MobilepackError(f"{folder} holds other files. Name a new or empty folder.")
    progress.report("Fetching ONNX Runtime's source from Debian")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=folder.parent) as scratch,
        debian.archive(_DEBIAN_RELEASE, "amd64", sources=True) as archive,
    ):
        whole, boost = Path(scratch, "source"), Path(scratch, "boost")
        packages = {package: whole / name for name, (_, package) in _DEPENDENCIES.items() if package}
        archive.unpack_sources({"onnxruntime": whole / "onnxruntime", **packages})
        debian.unpack(archive.binary(_BOOST), boost)
        (whole / "mp11/include/boost").mkdir(parents=True)
        for path in boost.glob("usr/include/boost/mp11*"):
            path.rename(whole / "mp11/include/boost" / path.name)
        whole.replace(folder)


def _download(listing: str, folder: Path) -> None:
    rows = (line.split(";") for line in listing.splitlines() if line and not line.startswith("#"))
    listed = {name: (url, digest) for name, url, digest in rows}
    for name, (vendor_name, _) in _DEPENDENCIES.items():
        url, digest = listed[vendor_name]
        print(f"Fetching {url}", flush=True)
        advice = "Use --source with a folder made by `mobilepack runtime --prepare-source DIR`."
        try:
            with urllib.request.urlopen(url, timeout=60) as response:
                data = response.read()
        except OSError as error:
            raise NotRun(f"{url} could not be fetched ({error}). {advice}") from None
        if hashlib.sha1(data).hexdigest() != digest:
            raise NotRun(f"{url} does not have the hash that ONNX Runtime lists for it. {advice}")
        zipfile.ZipFile(io.BytesIO(data)).extractall(folder / "unpacked")
        shutil.move(next((folder / "unpacked").iterdir()), folder / name)
