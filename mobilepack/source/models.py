"""Every form of MODEL, loaded."""

import contextlib
import os
import re
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from mobilepack.core.errors import MobilepackError, summarize
from mobilepack.source import checkpoints, code, torchscript, zoo
from mobilepack.source.declared import Declared, Dynamic
from mobilepack.source.identify import Identity, identify
from mobilepack.source.loaded import Loaded

_FORMS = "file.py:name, package.module:name, torchvision:NAME, timm:NAME, hf:NAME, or a .pt2, TorchScript or .onnx file"


def load(model: Any, weights: Path | None = None, trust_pickle: bool = False) -> Loaded:
    """This changes a live module, so call it in a child process."""
    torch.manual_seed(0)
    if isinstance(model, str | os.PathLike):
        spec = os.fspath(model)
        prefix, _, name = spec.partition(":")
        if prefix in zoo.ZOOS and name:
            return zoo.load(prefix, name, weights)
        if re.fullmatch(r".+:[\w.]+", spec) and not Path(spec).exists():
            loaded = _from_object(code.resolve(spec), spec, weights)
        else:
            loaded = _from_file(Path(spec), trust_pickle)
    else:
        loaded = _from_object(model, "The model", weights)
    if loaded.module is None:
        if weights:
            raise MobilepackError("An .onnx file has its own weights. Leave out --weights.")
        return loaded
    module, notes = _unwrapped(loaded.module), list(loaded.notes)
    if weights:
        state, passed_over = checkpoints.choose(module, checkpoints.read_states(weights))
        checkpoints.load_state(module, state)
        notes += passed_over
    if half := any(parameter.dtype in (torch.float16, torch.bfloat16) for parameter in module.parameters()):
        module.float()
        notes.append("The model's half-precision weights are computed in float32.")
    return replace(loaded, module=module, was_half=half, notes=tuple(notes))


def _from_object(thing: Any, spec: str, weights: Path | None) -> Loaded:
    if isinstance(thing, torch.export.ExportedProgram):
        return _from_program(thing)
    notes = []
    if callable(thing) and not isinstance(thing, torch.nn.Module):
        if isinstance(thing, type) and not weights:
            notes.append(
                f"{thing.__name__} is a class and no --weights were given, so it has the weights that it starts with."
            )
        try:
            thing = thing()
        except Exception as error:
            raise code.failed(f"Calling {spec} with no arguments", error) from error
    if not isinstance(thing, torch.nn.Module):
        raise MobilepackError(
            f"{spec} is a {type(thing).__name__}. Name a torch.nn.Module, or a function that returns one."
        )
    return replace(zoo.described(_unwrapped(thing)), notes=tuple(notes))


def _unwrapped(module: torch.nn.Module) -> torch.nn.Module:
    while True:
        if isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
            module = module.module
        elif "_orig_mod" in module._modules:
            module = module.get_submodule("_orig_mod")
        else:
            return module


def _from_file(path: Path, trust_pickle: bool) -> Loaded:
    if path.suffix.lower() == ".py":
        raise MobilepackError(f"Name the model inside the file, as in {path}:Net.")
    if not path.is_file():
        raise MobilepackError(f"There is no file '{path}'. MODEL is {_FORMS}.")
    identity = identify(path)
    if identity.kind == "onnx":
        return Loaded(onnx=path)
    if identity.kind in ("checkpoint", "safetensors"):
        raise MobilepackError(
            f"{path} is {identity.description}. Name the model too: mobilepack build file.py:Net --weights {path}"
        )
    if identity.kind == "unknown":
        raise MobilepackError(
            f"{path} is {identity.description}. `mobilepack inspect` may know it. MODEL is {_FORMS}."
        )
    if identity.kind == "pickled module":
        _check_pickle(path, identity, trust_pickle)
    try:
        if identity.kind == "pickled module":
            return _from_object(torch.load(path, map_location="cpu", weights_only=False), str(path), path)
        if identity.kind == "pt2":
            # The archive can hold pickles, which torch would otherwise execute.
            guard = {} if trust_pickle else {"TORCH_FORCE_WEIGHTS_ONLY_LOAD": "1"}
            with mock.patch.dict(os.environ, guard), path.open("rb") as stream:
                return _from_program(torch.export.load(stream))
        with contextlib.suppress(ImportError):
            import torchvision  # noqa: F401  (registers nms and roi_align)
        return Loaded(torchscript.load(path, map_location="cpu"))
    except MobilepackError:
        raise
    except Exception as error:
        raise MobilepackError(
            f"{path} is {identity.description}, but torch {torch.__version__} cannot load it: {summarize(error)}\n"
            "Build from the model's code and --weights, or from a file saved before optimize_for_mobile."
        ) from error


def _check_pickle(path: Path, identity: Identity, trusted: bool) -> None:
    sys.path += [str(Path.cwd()), str(path.resolve().parent)]
    safe = (
        f"name the model's code, and only the weights are read: mobilepack build file.py:Net --weights {path}"
    )
    if "__main__" in identity.packages:
        raise MobilepackError(
            f"{path} is a pickled module whose class was defined in a script (__main__). Instead, {safe}"
        )
    absent = [package for package in identity.packages if not find_spec(package)]
    needs = f" It needs the package {', '.join(absent)}, which is not installed." if absent else ""
    if not trusted:
        uses = f" It imports {', '.join(identity.packages)}." if identity.packages and not absent else needs
        raise MobilepackError(
            f"{path} is a pickled module, and loading it would execute code, so it was not loaded.{uses} "
            f"If you trust the file, pass --trust-pickle. Or {safe}"
        )
    if absent:
        raise MobilepackError(
            f"{path} is a pickled module.{needs} Install it, or put its source in this folder."
        )


def _refuse_training_mode(program: torch.export.ExportedProgram) -> None:
    """An exported program's mode cannot be changed afterwards."""
    for node in program.graph.nodes:
        if schema := getattr(node.target, "_schema", None):
            given = dict(zip((argument.name for argument in schema.arguments), node.args, strict=False))
            learns = given.get("training") is True and given.get("running_mean") is not None
            if learns or (given.get("train") is True and (given.get("p") or given.get("dropout"))):
                raise MobilepackError(
                    f"The program was exported in training mode ({schema.name}). Export it again after model.eval()."
                )


def _from_program(program: torch.export.ExportedProgram) -> Loaded:
    _refuse_training_mode(program)
    nodes = {node.name: node.meta.get("val") for node in program.graph.nodes}
    ranges = {str(symbol): bounds for symbol, bounds in program.range_constraints.items()}

    def axis(size: Any) -> int | Dynamic:
        if isinstance(size, int):
            return size
        bounds = ranges.get(str(size))
        # torch records 2 as the least size of every dynamic axis, yet runs smaller ones.
        low = int(bounds.lower) if bounds and bounds.lower > 2 else None
        high = int(bounds.upper) if bounds and bounds.upper < 1 << 20 else None
        return Dynamic(re.sub(r"\W", "_", f"axis_{size}"), low, high)

    declared = tuple(
        Declared(str(name), tuple(map(axis, tensor.shape)), str(tensor.dtype).removeprefix("torch."))
        for name in program.graph_signature.user_inputs
        if isinstance(tensor := nodes.get(name), torch.Tensor)
    )
    return Loaded(program.module(), example=program.example_inputs, declared=declared)
