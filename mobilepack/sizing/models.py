"""A model as a whole: its main file, and the files of weights that it names."""

import posixpath
from collections.abc import Mapping
from itertools import islice
from pathlib import Path

from mobilepack.binary.blob import Damaged, open_blob
from mobilepack.core.errors import MobilepackError
from mobilepack.core.files import files_under, total_bytes
from mobilepack.formats import facts
from mobilepack.formats.facts import ModelFacts
from mobilepack.sizing import contents
from mobilepack.sizing.units import printable

_MOST_FILES = 5000


def companion_names(model: ModelFacts, name: str) -> dict[str, int]:
    folder = posixpath.dirname(name)
    return {
        posixpath.normpath(posixpath.join(folder, file)): least for file, least in model.companions.items()
    }


def joined(
    model: ModelFacts, name: str, sizes: Mapping[str, int]
) -> tuple[ModelFacts, list[str], str | None]:
    """The model spanning all its files, the other files' names, and what is wrong with them."""
    wanted = companion_names(model, name)
    present = [file for file in wanted if file in sizes and file != name]
    short = [file for file, least in wanted.items() if sizes.get(file, 0) < least]
    damage = None
    if short:
        state = "cut short" if short[0] in sizes else "missing"
        damage = f"Its weights are in another file, which is {state}. Copy all of the model's files again."
    return model.spanning(sum(sizes[file] for file in (name, *present))), present, damage


def read_model_at(path: Path) -> ModelFacts | None:
    """Of a file, or of a folder such as an .mlpackage. Raises MobilepackError for one that cannot load."""
    if not path.is_dir():
        return _read_file(path)
    if next(islice(path.rglob("*"), _MOST_FILES, None), None):
        raise MobilepackError(
            f"{path} holds over {_MOST_FILES:,} files, so it is not one model. Name the model itself."
        )
    found: list[ModelFacts] = []
    for file in files_under(path):
        try:
            found += filter(None, [_read_file(file)])
        except MobilepackError:
            if file.stat().st_size and file.suffix != ".html":  # a folder may hold these beside its model
                raise
    # Compiled code and its weights are one model, with the code there once for each system.
    programs, weights = ([m for m in found if bool(m.weight_types) is side] for side in (False, True))
    if len(weights) > 1 or len({model.format for model in found}) > 1:
        raise MobilepackError(f"{path} holds {len(found)} models. Name one of them.")
    if programs and weights:
        return programs[0].model_copy(update={"layers": weights[0].layers}).spanning(total_bytes(path))
    return next(iter(found), None)


def _read_file(path: Path) -> ModelFacts | None:
    try:
        with open_blob(path) as blob:
            library = contents.read_library(blob)
            model = facts.read_library(library) if library else contents.read_model(blob, str(path))
    except Damaged as damage:
        raise MobilepackError(
            f"{path} is damaged or truncated: {damage}. Copy or download it again."
        ) from None
    if model is None:
        return None
    wanted = companion_names(model, path.name)
    sizes = {
        name: file.stat().st_size for name in (path.name, *wanted) if (file := path.parent / name).is_file()
    }
    model, _, fault = joined(model, path.name, sizes)
    if fault:
        needed = ", ".join(printable(name) for name, least in wanted.items() if sizes.get(name, 0) < least)
        raise MobilepackError(f"{path} is not whole without {needed}. {fault}")
    return model
