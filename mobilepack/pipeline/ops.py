"""`mobilepack ops`: the merged selective-op manifest."""

import os
from collections.abc import Sequence
from pathlib import Path

from mobilepack import formats
from mobilepack.bundle.folder import open_bundle
from mobilepack.core.errors import MobilepackError, os_errors_explained
from mobilepack.core.value import Value

PathLike = str | os.PathLike[str]


class Manifest(Value):
    format: str
    runtime: str
    runtime_version: str
    manifest: str
    """In the vendor's own syntax."""

    def __str__(self) -> str:
        return self.manifest


@os_errors_explained()
def ops(bundles: PathLike | Sequence[PathLike], *more: PathLike, out: PathLike | None = None) -> Manifest:
    paths = [*(bundles if isinstance(bundles, list | tuple) else [bundles]), *more]
    opened = [open_bundle(Path(path)) for path in paths]
    runtimes = {f"{bundle.record.runtime} {bundle.record.runtime_version}": bundle.path for bundle in opened}
    if len(runtimes) != 1:
        listed = "; ".join(f"{runtime} ({path})" for runtime, path in runtimes.items())
        raise MobilepackError(
            f"One manifest serves one runtime, and these are for: {listed}. "
            "Build them with the same --format and --runtime-version."
        )
    record = opened[0].record
    text = formats.manifests(record.format).merge([bundle.manifest for bundle in opened])
    if out:
        Path(out).write_text(text, encoding="utf-8")
    return Manifest(
        format=record.format, runtime=record.runtime, runtime_version=record.runtime_version, manifest=text
    )
