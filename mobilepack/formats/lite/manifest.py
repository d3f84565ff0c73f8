"""The operators of a .ptl as a SELECTED_OP_LIST file: the root list, a flat YAML sequence."""

import pickle
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import yaml

from mobilepack.core.errors import MobilepackError


class _Opaque:
    """Stands in for every class and function that the bytecode's constants name, so that none is run."""

    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, _: object) -> None: ...


class _Bytecode(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[_Opaque]:
        return _Opaque

    def persistent_load(self, pid: Any) -> None:
        return None


def read(model_path: Path, runtime_version: str) -> str:
    try:
        with zipfile.ZipFile(model_path) as archive:
            [record] = (name for name in archive.namelist() if name.partition("/")[2] == "bytecode.pkl")
            with archive.open(record) as stream:
                _version, *methods = _Bytecode(stream).load()
        operators = [operator for method in methods for operator in dict(method[1])["operators"]]
    except (zipfile.BadZipFile, pickle.UnpicklingError, ValueError) as error:
        raise MobilepackError(
            f"{model_path} holds no lite bytecode. `mobilepack inspect` says what it is."
        ) from error
    return _text(f"{name}.{overload}" if overload else name for name, overload, *_ in operators)


def merge(manifests: Sequence[str]) -> str:
    return _text(name for manifest in manifests for name in _names(manifest))


def _names(manifest: str) -> list[str]:
    try:
        names = yaml.safe_load(manifest)
    except yaml.YAMLError:
        names = None
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise MobilepackError("A lite manifest is a YAML list of operators, and this is not. Build it again.")
    return names


def _text(names: Iterable[str]) -> str:
    return yaml.safe_dump(sorted(set(names)))
