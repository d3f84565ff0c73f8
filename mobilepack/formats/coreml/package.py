"""Writes a MIL program as an .mlpackage. The same program always gives the same bytes."""

import json
import shutil
import uuid
from pathlib import Path
from typing import Any

from mobilepack.formats.coreml.tools import ct, to_protobuf

_AUTHOR = "com.apple.CoreML"
_ITEMS = {"model.mlmodel": "CoreML Model Specification", "weights": "CoreML Model Weights"}


def save(program: Any, specification: int, path: Path) -> Any:
    """Returns the model's description. coremltools' own writer adds the date and random identifiers."""
    shutil.rmtree(path, ignore_errors=True)
    data = path / "Data" / _AUTHOR
    (data / "weights").mkdir(parents=True)
    model = to_protobuf(
        program, str(data / "weights"), specification_version=specification, convert_to="mlprogram"
    )
    model.description.metadata.userDefined["com.github.apple.coremltools.version"] = ct.__version__
    (data / "model.mlmodel").write_bytes(model.SerializeToString(deterministic=True))
    (data / "weights" / "weight.bin").touch()  # an empty folder would be lost in git, and the package invalid
    entries = {
        str(uuid.uuid5(uuid.NAMESPACE_OID, name)).upper(): {
            "author": _AUTHOR,
            "description": description,
            "name": name,
            "path": f"{_AUTHOR}/{name}",
        }
        for name, description in _ITEMS.items()
    }
    manifest = {
        "fileFormatVersion": "1.0.0",
        "itemInfoEntries": entries,
        "rootModelIdentifier": next(iter(entries)),
    }
    (path / "Manifest.json").write_text(json.dumps(manifest, indent=4) + "\n")
    return model.description
