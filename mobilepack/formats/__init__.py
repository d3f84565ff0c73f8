"""The formats. Each is one folder here, found by its name; see core.protocols.Format."""

import pkgutil
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import cast

from mobilepack.core.errors import MobilepackError
from mobilepack.core.protocols import Exporter, Format, Manifests, Prober


def names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__) if module.ispkg]


def get(name: str) -> Format:
    if name not in names():
        raise MobilepackError(f"There is no format '{name}'. Use one of: {', '.join(names())}.")
    return cast(Format, import_module(f"{__name__}.{name}").FORMAT)


def every() -> list[Format]:
    return [get(name) for name in names()]


def has_part(name: str, module: str) -> bool:
    return find_spec(f"{__name__}.{get(name).name}.{module}") is not None


def part(name: str, module: str) -> ModuleType | None:
    """One module of a format's folder, or None if the format has no such part."""
    return import_module(f"{__name__}.{name}.{module}") if has_part(name, module) else None


def exporter(name: str, planned: bool = False) -> Exporter:
    return cast(Exporter, part(name, "lowering" if planned else "export"))


def manifests(name: str) -> Manifests:
    return cast(Manifests, part(name, "manifest"))


def prober(name: str) -> Prober | None:
    return cast(Prober | None, part(name, "probe"))


def runner_path(name: str, custom_library: bool = False) -> Path:
    """The script that runtimes/worker.py loads to run this format."""
    path = Path(__file__).parent / get(name).name / ("library_runner.py" if custom_library else "runner.py")
    if not path.exists():
        raise MobilepackError(
            f"A '{name}' bundle cannot be run on a library of your own. Leave out --runtime."
        )
    return path


def install_hint(format: Format) -> str | None:
    """The command that installs what the format lacks here, or None if it lacks nothing."""
    from mobilepack.core.install import install_command

    missing = any(find_spec(module) is None for module in format.needs)
    return install_command(format.extra) if missing else None
