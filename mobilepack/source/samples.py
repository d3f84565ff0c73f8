"""`--samples` in each of its forms, as the Interface that the model is built for."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from mobilepack.core.errors import MobilepackError
from mobilepack.core.recipe import ImageRecipe, TextRecipe
from mobilepack.core.signature import Tensors, TensorSpec
from mobilepack.source import arrays, photos
from mobilepack.source.config import RECIPE_EXAMPLE
from mobilepack.source.declared import Declared, Dynamic
from mobilepack.source.interface import (
    Call,
    Interface,
    Samples,
    declare,
    from_arrays,
    from_calls,
    from_declared,
)
from mobilepack.source.loaded import Loaded
from mobilepack.source.parameters import Parameters, arrange
from mobilepack.source.text import Encoder, read_text

MAX_SAMPLES = 200_000
_SENTENCES = (
    "The soup was wonderful, and we will come back.",
    "Dreadful.",
    "Trains to the coast leave every hour from platform 4, but on Sundays a slow and crowded bus replaces them.",
    "Why does my battery never last a whole day?",
)


def gather(loaded: Loaded, parameters: Parameters, samples: Any, declared: Sequence[Declared]) -> Interface:
    interface = _gather(loaded, parameters, samples, declared)
    halves = [spec for spec in interface.specs if loaded.was_half and spec.dtype == "float16"]
    widened = [
        Declared(spec.name, tuple(Dynamic(n) if isinstance(n, str) else n for n in spec.shape), "float32")
        for spec in halves
    ]
    return declare(interface, widened) if widened else interface


def _gather(loaded: Loaded, parameters: Parameters, samples: Any, declared: Sequence[Declared]) -> Interface:
    if samples is None:
        return _without_samples(loaded, parameters, declared)
    if isinstance(samples, str | os.PathLike):
        interface = _from_path(loaded, parameters, Path(samples), declared)
    else:
        values = _listed(samples)
        if all(isinstance(value, str) for value in values):
            return _from_text(
                loaded, parameters, {f"sample {n}": text for n, text in enumerate(values)}, declared
            )
        interface = from_calls(parameters, [_as_call(value, parameters) for value in values])
    if interface.image or interface.text:
        return interface
    return declare(interface, declared or _in_order(loaded.declared, interface))


def _without_samples(loaded: Loaded, parameters: Parameters, declared: Sequence[Declared]) -> Interface:
    if loaded.text and {one.name for one in declared} in (set(), set(loaded.text.inputs)):
        interface = _from_text(
            loaded, parameters, {f"made up: {text}": text for text in _SENTENCES}, declared
        )
        return replace(interface, samples=replace(interface.samples, origin="made up"))
    if declared:
        return from_declared(parameters, declared)
    if loaded.image:
        return _from_photos(loaded.image, parameters, {})
    if loaded.example:
        interface = from_calls(parameters, [loaded.example], ["the file's own example"])
        interface = replace(interface, samples=replace(interface.samples, origin="made up"))
        return declare(interface, _in_order(loaded.declared, interface))
    if loaded.declared:
        return from_declared(parameters, loaded.declared)
    name = (*parameters.required, "x")[0]
    raise MobilepackError(
        f"What does the model take? Pass --samples with real inputs, or declare them, "
        f"as in --input {name}:1x3x224x224:float32"
    )


def _from_path(loaded: Loaded, parameters: Parameters, path: Path, declared: Sequence[Declared]) -> Interface:
    if not path.exists():
        raise MobilepackError(f"--samples {path} does not exist. Check the path.")
    files = _list(path) if path.is_dir() else {path.name: path}
    tensors = {name: file for name, file in files.items() if file.suffix.lower() in arrays.SUFFIXES}
    pictures = {name: file for name, file in files.items() if file.suffix.lower() in photos.SUFFIXES}
    if len(pictures) > len(tensors):
        if not loaded.image:
            raise MobilepackError(
                "Photos need the model's preprocessing recipe, which is never guessed. Write it in mobilepack.toml, "
                f"with the values that the model was trained with:\n\n{RECIPE_EXAMPLE}"
            )
        _check_declared_size(loaded.image, declared)
        return _from_photos(loaded.image, parameters, pictures)
    if tensors:
        paths = list(tensors.values())
        return from_arrays(parameters, Samples(list(tensors), lambda index: _read_case(paths[index], loaded)))
    if path.is_dir():
        raise MobilepackError(
            f"{path} holds no photos and no .npz files. Name a folder that does, or a text file."
        )
    lines = enumerate(read_text(path).split("\n") if loaded.text else (), 1)
    return _from_text(
        loaded, parameters, {f"line {n}": line.strip() for n, line in lines if line.strip()}, declared
    )


def _read_case(path: Path, loaded: Loaded) -> Tensors:
    """NumPy makes float64 unless told otherwise, and a float32 model cannot take it."""
    case = arrays.read_arrays(path)
    if loaded.module is None or not any(
        weight.dtype == torch.float64 for weight in loaded.module.parameters()
    ):
        return {name: a.astype("float32") if a.dtype == "float64" else a for name, a in case.items()}
    return case


def _list(folder: Path) -> dict[str, Path]:
    """Files at any depth, but for the hidden ones that systems leave about, such as macOS's ._photo.jpg."""
    found = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX", "@eaDir"))]
        for file in (Path(parent, name) for name in names if not name.startswith(".")):
            found[os.fsencode(file.relative_to(folder)).decode(errors="backslashreplace")] = file
        if len(found) > MAX_SAMPLES:
            raise MobilepackError(f"{folder} holds over {MAX_SAMPLES:,} files. About 200 samples are enough.")
    return dict(sorted(found.items()))


def _from_photos(recipe: ImageRecipe, parameters: Parameters, files: Mapping[str, Path]) -> Interface:
    key = (*parameters.required, *parameters.names, "image")[0]
    key = "pixel_values" if "pixel_values" in parameters.names else key
    tree, positional, names = arrange(parameters, [f"{key}.0" if recipe.layout == "CHW list" else key])
    [name], paths = names, list(files.values())
    spec = TensorSpec(name=name, dtype="uint8", shape=(1, *recipe.size, 3), role="pixels")
    samples = Samples(list(files), lambda index: {name: photos.read_pixels(paths[index], recipe)})
    return Interface(tree, positional, (spec,), samples=samples, image=recipe, photos=dict(files))


def _check_declared_size(recipe: ImageRecipe, declared: Sequence[Declared]) -> None:
    if any(
        recipe.size not in (one.shape[-2:], one.shape[-3:-1]) or one.shape[0] not in (1, 3)
        for one in declared
    ):
        raise MobilepackError(
            f"With photos, the bundle takes one photo of the recipe's size, {recipe.size[0]} x {recipe.size[1]}, which "
            "--input contradicts. Leave out --input, and set another size under [image] in mobilepack.toml."
        )


def _from_text(
    loaded: Loaded, parameters: Parameters, texts: Mapping[str, str], declared: Sequence[Declared]
) -> Interface:
    if not loaded.text or not loaded.tokenizer_json:
        raise MobilepackError(
            "--samples is a folder of photos, an .npz file or a folder of them. Text needs the model's tokenizer: "
            'use an hf: model, or write tokenizer = "NAME_OR_FOLDER" in mobilepack.toml.'
        )
    if not texts:
        raise MobilepackError("The samples hold no text. Write one sample on each line.")
    recipe = loaded.text
    length = declared[0].shape[-1] if declared and declared[0].shape else Dynamic("length")
    if isinstance(length, int):
        recipe = recipe.model_copy(update={"max_length": length, "pad": True})
    else:
        length = Dynamic(length.name or "length", length.min, length.max or recipe.max_length)
        recipe = recipe.model_copy(update={"max_length": length.max})
    encode, lines = Encoder(loaded.tokenizer_json, recipe), list(texts.values())
    interface = from_arrays(parameters, Samples(list(texts), lambda index: encode(lines[index])))
    # All parts of an encoding have one shape, so one --input speaks for them all.
    batch = declared[0].shape[0] if declared and len(declared[0].shape) == 2 else 1
    given = dict(zip(recipe.inputs, declared, strict=False)) | {one.name: one for one in declared}
    inputs = [
        Declared(one.name, (batch, length), one.dtype)
        if (one := given.get(key))
        else Declared(key, (batch, length), None)
        for key in recipe.inputs
    ]
    interface = declare(interface, inputs)
    parts = dict(zip((spec.name for spec in interface.specs), recipe.inputs.values(), strict=True))
    return replace(interface, text=TextRecipe(**{**recipe.model_dump(), "inputs": parts}))


def _listed(samples: Any) -> list[Any]:
    if hasattr(samples, "shape") or isinstance(samples, Mapping) or not isinstance(samples, Iterable):
        raise MobilepackError("`samples` is a sequence of input tuples, as in [(x,), (y,)], or a path.")
    values = list(islice(samples, MAX_SAMPLES + 1))
    if not 0 < len(values) <= MAX_SAMPLES:
        raise MobilepackError(f"`samples` must hold from 1 to {MAX_SAMPLES:,} samples. About 200 are enough.")
    return values


def _as_call(sample: Any, parameters: Parameters) -> Call:
    open_ended = (
        parameters.takes_keywords and isinstance(sample, Mapping) and set(parameters.required) <= set(sample)
    )
    if open_ended or (isinstance(sample, Mapping) and set(sample) <= set(parameters.names)):
        return (), dict(sample)
    spreads = isinstance(sample, tuple) or (
        isinstance(sample, list) and len(sample) == len(parameters.required) > 1
    )
    return tuple(sample) if spreads else (sample,), {}


def _in_order(declared: Sequence[Declared], interface: Interface) -> list[Declared]:
    """A file's own declarations, under the names that the inputs have here."""
    if len(declared) != len(interface.specs):
        return []
    return [replace(one, name=spec.name) for one, spec in zip(declared, interface.specs, strict=True)]
