"""Places to run a job. Each module but `host` has `find(identifier: str | None) -> list[Device]`."""

from importlib import import_module

from mobilepack.core.errors import MobilepackError
from mobilepack.core.protocols import Device

KINDS = ("arm64", "android", "ios")


def find(spec: str) -> list[Device]:
    """The devices that one `--device` value other than `host` names. Raises NotRun if there are none."""
    kind, _, identifier = spec.partition(":")
    if kind not in KINDS:
        raise MobilepackError(
            f"There is no device '{spec}'. Use host, arm64, android[:SERIAL] or ios[:UDID]."
        )
    found: list[Device] = import_module(f"{__name__}.{kind}").find(identifier or None)
    return found
