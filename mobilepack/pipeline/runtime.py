"""`mobilepack runtime`: from bundles to a runtime library that holds only what they use."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Literal, cast, overload

from mobilepack import formats
from mobilepack.bundle.folder import Bundle, open_bundle
from mobilepack.core.errors import MobilepackError
from mobilepack.core.files import deflated_bytes, sha256, total_bytes
from mobilepack.runtimes import builder
from mobilepack.runtimes.alignment import check_pages
from mobilepack.runtimes.plan import Reducer, Request, script
from mobilepack.runtimes.record import Runtime, RuntimeRecord, Served, check_destination, publish
from mobilepack.runtimes.targets import get_target

Place = str | os.PathLike[str]


@dataclass(frozen=True)
class Planned:
    """A build that was not run."""

    format: str
    version: str
    target: str
    script: str


@overload
def runtime(
    *bundles: Place | Sequence[Place],
    target: str,
    source: Place | None = ...,
    out: Place | None = ...,
    plan: Literal[False] = ...,
) -> Runtime: ...
@overload
def runtime(
    *bundles: Place | Sequence[Place],
    target: str,
    source: Place | None = ...,
    out: Place | None = ...,
    plan: Literal[True],
) -> Planned: ...
def runtime(
    *bundles: Place | Sequence[Place],
    target: str,
    source: Place | None = None,
    out: Place | None = None,
    plan: bool = False,
) -> Runtime | Planned:
    """Build one reduced runtime for all the bundles, or with `plan` only say how."""
    chosen = get_target(target)
    opened = _open_alike(bundles)
    first = opened[0].record
    reducer = _reducer(first.format)
    folder = Path(source).resolve() if source is not None else None
    if folder and not folder.is_dir():
        raise MobilepackError(
            f"--source {source} is not a folder. Name a checkout of {first.runtime}, or make one with "
            "`mobilepack runtime --prepare-source DIR`."
        )
    formats.get(first.format).pin(first.runtime_version)  # refuses what is not a version
    manifest = formats.manifests(first.format).merge([bundle.manifest for bundle in opened])
    models = tuple(bundle.model_path.resolve() for bundle in opened)
    steps = cast(Reducer, reducer).plan(Request(manifest, models, first.runtime_version, chosen, folder))
    if folder and steps.version != first.runtime_version:
        # Not refused: the build names any operator that the source lacks, and verification shows the rest.
        note = (
            f"The bundles were checked on {first.runtime} {first.runtime_version}, and this source is "
            f"{steps.version}. Ship the library only once it is verified."
        )
        steps = replace(steps, notes=(note, *steps.notes))
    if plan:
        return Planned(first.format, steps.version, target, script(steps, folder))

    destination = Path(out) if out is not None else Path("dist", f"runtime-{first.format}-{target}")
    check_destination(destination)
    product = builder.build(steps, folder, _recipe(reducer))
    if chosen.system == "android":
        check_pages(product)
    record = RuntimeRecord(
        format=first.format,
        runtime=first.runtime,
        version=steps.version,
        target=target,
        library=product.name,
        sha256=sha256(product),
        library_bytes=total_bytes(product),
        download_bytes=deflated_bytes(product),
        manifest=manifest,
        bundles=tuple(Served(name=bundle.record.name, sha256=sha256(bundle.model_path)) for bundle in opened),
        notes=steps.notes,
    )
    return publish(destination, product, record)


def prepare_source(folder: Place, format: str = "onnx") -> Path:
    """Fill a new folder for `source`, from Debian's source packages."""
    prepare = getattr(_reducer(format), "prepare_source", None)
    if prepare is None:
        raise MobilepackError(
            f"Debian has no source from which {formats.get(format).runtime} builds. Leave out --source to "
            "fetch the vendor's release, or pass your own checkout."
        )
    prepare(Path(folder).resolve())
    return Path(folder)


def _open_alike(given: Sequence[Place | Sequence[Place]]) -> list[Bundle]:
    paths = [path for each in given for path in ([each] if isinstance(each, str | os.PathLike) else each)]
    if not paths:
        raise MobilepackError("Name at least one bundle: mobilepack runtime BUNDLE... --target TARGET")
    opened = [open_bundle(Path(path)) for path in paths]
    if len({(bundle.record.format, bundle.record.runtime_version) for bundle in opened}) > 1:
        each = "".join(f"\n  {b.path}: {b.record.runtime} {b.record.runtime_version}" for b in opened)
        raise MobilepackError(
            f"One library cannot serve these bundles:{each}\nBuild them with one --format and --runtime-version."
        )
    return opened


def _reducer(format: str) -> ModuleType:
    module = formats.part(format, "reduce")
    if module is None:
        able = ", ".join(name for name in formats.names() if formats.part(name, "reduce"))
        raise MobilepackError(
            f"{formats.get(format).runtime} is not built from a list of operators, so there is nothing to "
            f"reduce. These formats are: {able}."
        )
    return module


def _recipe(reducer: ModuleType) -> str:
    """A digest of the reducer's own files, which hold the compiler flags."""
    file = Path(str(reducer.__file__))
    files = sorted(file.parent.glob("*.*")) if file.stem == "__init__" else [file]
    return " ".join(map(sha256, files))
