"""A script that builds one failing part of a model, with nothing else of the user's project."""

import shlex
import sys
from pathlib import Path
from typing import Any

import cloudpickle

from mobilepack.capture.proof import tensors
from mobilepack.core.model import Subject
from mobilepack.source.code import is_users

_SCRIPT = '''"""Builds the part of the model that failed. part.pkl holds its code, weights and input."""

import pickle
import sys
from pathlib import Path

import mobilepack

here = Path(__file__).parent
part, samples = pickle.loads((here / "part.pkl").read_bytes())
try:
    mobilepack.build(part, samples, platform={platform!r}, format={format!r}, input={inputs!r}, out=here / "bundle")
except mobilepack.MobilepackError as error:
    sys.exit(str(error))
'''


def write(subject: Subject, format: str, platform: str, folder: Path) -> str | None:
    """The script's path, quoted for a shell; None if the part cannot be saved."""
    flat: Any = subject.flat
    signature = subject.signature
    own = {
        module
        for layer in flat.modules()
        if (module := sys.modules.get(type(layer).__module__))
        and is_users(getattr(module, "__file__", None) or "<")
    }
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        # A sample holds neither keywords nor pixels, and the flat module needs neither.
        part = flat if flat.pixels or flat.positional < len(flat.input_tree.keys) else flat.model
        given = tensors(subject.cases[0].inputs)
        if part is flat.model:
            given = tuple(flat.input_tree.unflatten(dict(zip(flat.input_names, given, strict=True))).values())
        (folder / "part.pkl").write_bytes(cloudpickle.dumps((part, [given])))
    except Exception:  # a ScriptModule, or something that holds a lock or a file
        return None
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)

    def size(size: int | str) -> str:
        return (
            str(size)
            if isinstance(size, int)
            else f"{size}={signature.axes[size].min}..{signature.axes[size].max}"
        )

    inputs = [
        f"{spec.name}:{'x'.join(map(size, spec.shape)) or 'scalar'}:{spec.dtype}" for spec in signature.inputs
    ]
    script = folder / "reproduce.py"
    text = _SCRIPT.format(platform=platform, format=format, inputs=inputs if signature.axes else None)
    script.write_text(text, encoding="utf-8")
    return shlex.quote(str(script))
