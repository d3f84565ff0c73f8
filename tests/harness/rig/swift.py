"""Swift programs, built by trixie's compiler against the real ONNX Runtime."""

import shutil
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from mobilepack import formats
from mobilepack.core.files import cache_dir, files_under
from mobilepack.devices.android.artifacts import fetch
from mobilepack.runtimes.mobile import harness_folder
from tests.harness.rig.built import built
from tests.harness.rig.models import ORT_VERSION
from tests.harness.rig.trixie import inside, run_inside

PACKAGE = harness_folder("ios-harness")


def add_onnxruntime(folder: Path) -> list[str]:
    """Fill include/ and lib/, and return the compiler's options. The wheel has the library, the AAR its headers."""
    shutil.copytree(
        fetch(formats.part("onnx", "glue").android(ORT_VERSION).artifacts) / "headers", folder / "include"
    )
    [library] = Path(find_spec("onnxruntime").origin).parent.glob("capi/libonnxruntime.so.*")
    (folder / "lib").mkdir()
    shutil.copyfile(library, folder / "lib/libonnxruntime.so.1")
    (folder / "lib/libonnxruntime.so").symlink_to("libonnxruntime.so.1")
    return ["-Xcc", f"-I{folder}/include", *link(folder / "lib", "onnxruntime")]


def link(folder: Path, *names: str) -> list[str]:
    return [f"-L{folder}", *(f"-l{name}" for name in names), "-Xlinker", "-rpath", "-Xlinker", str(folder)]


def _modules() -> Path:
    """Importing Foundation for the first time takes longer than any build here."""
    return cache_dir("test-rigs", "swift-modules")


def swiftc(folder: Path, sources: list[Path], *options: str | Path, visible: Sequence[Path] = ()) -> None:
    """Build `folder`/program."""
    visible = [*visible, folder, _modules(), *{file.parent for file in sources}]
    settings = ["-wmo", "-module-cache-path", _modules(), "-o", folder / "program"]
    run_inside(visible, "swiftc", *settings, *sources, *options)


def harness(*folders: Path) -> list[str]:
    """The command that runs the Swift package's own executable, on jobs below `folders`."""

    def build(folder: Path) -> None:
        add_onnxruntime(folder)
        shutil.copytree(PACKAGE, folder / "package")
        modules = f"SWIFTPM_MODULECACHE_OVERRIDE={_modules()}"
        command = ["swift", "build", "-c", "release", "--package-path", folder / "package"]
        run_inside([folder, _modules()], "env", f"ONNXRUNTIME={folder}", f"HOME={folder}", modules, *command)

    folder = built("swift-harness", files_under(PACKAGE), build)
    return [*inside([folder, *folders]), str(folder / "package/.build/release/harness")]
