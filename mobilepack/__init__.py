"""Take a PyTorch model to a phone: optimized, checked and weighed.

Each command has its function here. They load on first use, so that importing mobilepack imports no framework.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mobilepack.core.errors import CheckFailed, MobilepackError, NotRun

if TYPE_CHECKING:
    from mobilepack.pipeline.build import build
    from mobilepack.pipeline.compare import compare
    from mobilepack.pipeline.doctor import doctor
    from mobilepack.pipeline.init import init
    from mobilepack.pipeline.inspect import inspect
    from mobilepack.pipeline.load import load
    from mobilepack.pipeline.ops import ops
    from mobilepack.pipeline.run import run
    from mobilepack.pipeline.runtime import runtime
    from mobilepack.pipeline.size import size
    from mobilepack.pipeline.verify import verify

__all__ = [
    "CheckFailed",
    "MobilepackError",
    "NotRun",
    "build",
    "compare",
    "doctor",
    "init",
    "inspect",
    "load",
    "ops",
    "run",
    "runtime",
    "size",
    "verify",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'mobilepack' has no attribute {name!r}")
        return getattr(import_module(f"mobilepack.pipeline.{name}"), name)
