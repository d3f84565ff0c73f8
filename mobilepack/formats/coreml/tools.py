"""coremltools, imported without the frameworks that it would import only to see whether they are there.

They take several times as long as coremltools itself. Import it from here, never directly.
"""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

import torch  # noqa: F401  (first, so that it sees every package as it is)

_UNUSED = (
    "executorch",
    "libsvm",
    "scipy",
    "sklearn",
    "tensorflow",
    "torchao",
    "torchaudio",
    "torchvision",
    "transformers",
    "xgboost",
)
_TRAINING = "coremltools.optimize.torch"


@contextmanager
def _hidden() -> Iterator[None]:
    logging.getLogger("coremltools").setLevel(logging.ERROR)
    before = {name: sys.modules.get(name) for name in (*_UNUSED, _TRAINING)}
    sys.modules.update(dict.fromkeys(_UNUSED))  # type: ignore[arg-type]  # None makes an import fail
    sys.modules.setdefault(_TRAINING, ModuleType(_TRAINING))
    try:
        yield
    finally:
        for name, module in before.items():
            if module is None:
                del sys.modules[name]
            else:
                sys.modules[name] = module


with _hidden():
    import coremltools as ct
    from coremltools.converters.mil import Builder as mb
    from coremltools.converters.mil import mil
    from coremltools.converters.mil.backend.mil.load import load as to_protobuf
    from coremltools.converters.mil.converter import _reset_conversion_state as reset_names
    from coremltools.converters.mil.mil import types
    from coremltools.converters.mil.mil.passes.pass_pipeline import PassPipelineManager


def run_passes(program: object, names: list[str]) -> None:
    PassPipelineManager.apply_pipeline(program, ct.PassPipeline(names, "mobilepack"))


__all__ = ["ct", "mb", "mil", "reset_names", "run_passes", "to_protobuf", "types"]
