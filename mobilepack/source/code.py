"""The user's own Python: `file.py:name` and `package.module:name`."""

import functools
import importlib
import sys
import traceback
import types
from pathlib import Path
from typing import Any

from mobilepack.core.errors import MobilepackError, summarize


def resolve(spec: str) -> Any:
    """The object that `spec` names. As with `python -m`, the current folder can be imported from."""
    where, _, name = spec.rpartition(":")
    sys.path.insert(0, str(Path.cwd()))
    sys.argv = [where]  # a training script may parse its arguments when imported
    try:
        module = _run_file(Path(where)) if where.lower().endswith(".py") else importlib.import_module(where)
    except MobilepackError:
        raise
    except (Exception, SystemExit) as error:
        raise failed(f"Importing {where}", error) from error
    try:
        return functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        own = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise MobilepackError(
            f"{where} has no '{name}'. It has: {', '.join(own[-12:]) or 'nothing to call'}."
        ) from None


def failed(what: str, error: BaseException) -> MobilepackError:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users(frame.filename)]
    line = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
    return MobilepackError(f"{what} failed{line}: {summarize(error)}\nMake it run in plain Python first.")


def is_users(file: str) -> bool:
    """Whether a source file is neither Python's, nor an installed package's, nor mobilepack's."""
    theirs = (str(Path(traceback.__file__).parent), str(Path(__file__).parents[1]) + "/", "<")
    return not file.startswith(theirs) and "-packages/" not in file


def _run_file(path: Path) -> types.ModuleType:
    if not path.is_file():
        raise MobilepackError(f"There is no file {path}. Check the path.")
    path = path.resolve()
    root = path.parent
    package: list[str] = []
    while (root / "__init__.py").exists():
        root, package = root.parent, [root.name, *package]
    sys.path[:0] = [str(path.parent), str(root)]
    name = ".".join([*package, path.stem.replace(".", "_")])
    if getattr(sys.modules.get(name), "__file__", str(path)) != str(path):
        name += "_"  # do not displace a module that is in use, such as `types` or `code`
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__, module.__package__ = str(path), ".".join(package)
    # From the source, not from cached bytecode, which can miss an edit made within the same second.
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module
