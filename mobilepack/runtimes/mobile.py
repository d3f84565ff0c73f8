"""How an app gets a runtime. A format's `glue.py` has `android(version)` and `ios(version)`, which return these.

The generated glue and the harnesses both read them, so what `verify` runs is what the app ships.
"""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class AndroidRuntime:
    artifacts: tuple[str, ...]
    """GROUP:NAME:VERSION:TYPE of the runtime, then of all that it needs to run.

    Listed in full, since Maven cannot follow an Android library's dependencies.
    """
    keep: tuple[str, ...]
    """The packages that native code finds by name, so that R8 must leave them alone."""
    unwanted_providers: tuple[str, ...] = ()
    """Content providers that the library would start in the app, and that running a model does not need."""

    @property
    def dependency(self) -> str:
        return self.artifacts[0].rpartition(":")[0]


@dataclass(frozen=True)
class SwiftPackage:
    url: str
    branch: str
    products: tuple[str, ...]


@dataclass(frozen=True)
class IosRuntime:
    minimum_ios: str
    pod: tuple[str, str] | None = None
    """Name and version."""
    package: SwiftPackage | None = None
    settings: tuple[tuple[str, str], ...] = ()
    """Xcode build settings that the app's target needs."""
    compiled_suffix: str | None = None
    """What Xcode turns the model into, if it does not copy it as it is."""
    substitute: str | None = None
    """Set where no iOS release has the bundle's very version: says what is used in its place."""

    @property
    def dependency(self) -> str:
        if self.package:
            return f"{self.package.url} {self.package.branch}"
        return " ".join(self.pod) if self.pod else "part of iOS"


def harness_folder(name: str) -> Path:
    """`android-harness` or `ios-harness`: inside the package when installed, beside it in a checkout."""
    package = Path(__file__).parents[1]
    shipped = package / "harnesses" / name
    return shipped if shipped.is_dir() else package.parent / name


def kotlin_sources(*source_sets: str) -> list[Path]:
    """Of `runtime` (which uses no Android API), `android`, or a format's name (its engine)."""
    root = harness_folder("android-harness") / "src"
    return [file for name in source_sets for file in sorted((root / name / "kotlin").rglob("*.kt"))]


def swift_sources(*folders: str) -> list[Path]:
    root = harness_folder("ios-harness") / "Sources"
    return [file for name in folders for file in sorted((root / name).glob("[!.]*"))]
