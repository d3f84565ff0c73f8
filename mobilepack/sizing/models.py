"""Reading a model that lies on disk: one file, or a folder such as an .mlpackage."""

from pathlib import Path

from mobilepack.binary.blob import open_blob
from mobilepack.core.files import files_under
from mobilepack.formats import facts
from mobilepack.formats.facts import ModelFacts


def read_model_at(path: Path) -> ModelFacts | None:
    for file in files_under(path):
        with open_blob(file) as blob:
            if model := facts.read_model(blob):
                return model.spanning(blob.size)
    return None
