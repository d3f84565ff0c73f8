"""The plan's one long step: python -m mobilepack.formats.onnx.reduce SOURCE MANIFEST TARGET FOLDER."""

import sys
from pathlib import Path

from mobilepack.core.errors import MobilepackError
from mobilepack.formats.onnx.reduce import AAR, library_name, package
from mobilepack.formats.onnx.reduce.build import build
from mobilepack.formats.onnx.reduce.sources import checkout_in, dependencies_in
from mobilepack.runtimes.targets import Target, get_target


def main(source: Path, manifest: Path, target: Target, folder: Path) -> None:
    checkout, dependencies = checkout_in(source), dependencies_in(source)
    libraries = {part: folder / part.name / library_name(part) for part in target.slices}
    for part, library in libraries.items():
        build(checkout, dependencies, manifest, part, library)
        if part.system == "ios":
            package.framework(checkout, part, library)
    if target.system == "android":
        package.aar(checkout, libraries, folder / "java", folder / AAR)


if __name__ == "__main__":
    source, manifest, target, folder = sys.argv[1:]
    try:
        main(Path(source).resolve(), Path(manifest).resolve(), get_target(target), Path(folder).resolve())
    except MobilepackError as error:
        sys.exit(str(error))
