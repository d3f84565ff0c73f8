"""Weights as people save them, read without executing anything and loaded fully or not at all."""

import pickle
import types
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from mobilepack.core.errors import MobilepackError, summarize
from mobilepack.source.identify import identify

State = dict[str, torch.Tensor]

_WRAPPERS = ("module", "_orig_mod")
_PREFERRED = ("state_dict", "model_state_dict", "model", "net", "module")
_REBUILDERS = frozenset(
    f"_rebuild_{name}" for name in ("tensor", "tensor_v2", "tensor_v3", "parameter", "parameter_with_state")
)


class _Inert(dict[Any, Any]):
    """Stands in for any class that a pickle names, and only holds what the pickle gives it."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            self.update(state)

    def __call__(self, *_: Any) -> "_Inert":
        return _Inert()

    def append(self, _: Any) -> None:
        pass


class _Unpickler(pickle.Unpickler):
    """torch's own safe loader refuses a trainer's checkpoint for the settings stored beside the weights."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module == "torch._utils" and name in _REBUILDERS:
            if "parameter" in name:
                return lambda data, *_: data
            return lambda *arguments: getattr(torch._utils, name)(*arguments)
        if module == "torch" and isinstance(vars(torch).get(name), torch.dtype):
            return vars(torch)[name]
        return type("Inert", (_Inert,), {})


def read_states(path: Path) -> dict[str, State]:
    """Every state dict in the file, by where it lies in it. A trainer's file may hold several."""
    identity = identify(path)
    if identity.kind == "safetensors":
        from safetensors.torch import load_file

        return {"": load_file(path)}
    if identity.kind not in ("checkpoint", "pickled module"):
        raise MobilepackError(
            f"--weights {path} is {identity.description}. Pass a checkpoint that torch.save or safetensors wrote."
        )
    inert = types.ModuleType("inert_pickle")
    vars(inert).update(Unpickler=_Unpickler, load=lambda file, **options: _Unpickler(file, **options).load())
    try:
        stored = torch.load(path, map_location="cpu", pickle_module=inert, weights_only=False)
    except Exception as error:
        raise MobilepackError(
            f"{path} is damaged or cut short ({summarize(error, 1)}). Copy it again, or save the state dict anew."
        ) from None
    if states := dict(_find_states(stored, ())):
        return states
    raise MobilepackError(f"{path} holds no weights. Save them with torch.save(model.state_dict(), path).")


def _find_states(value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, State]]:
    if not isinstance(value, Mapping) or len(path) > 3:
        return
    if "_modules" in value:
        yield ".".join(path), dict(_module_state(value, ""))
        return
    tensors = {
        key: item for key, item in value.items() if isinstance(key, str) and isinstance(item, torch.Tensor)
    }
    if tensors:
        yield ".".join(path), tensors
    for key, item in value.items():
        if isinstance(key, str) and "optim" not in key:
            yield from _find_states(item, (*path, key))


def _module_state(module: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, torch.Tensor]]:
    for name, tensor in {**module["_parameters"], **module["_buffers"]}.items():
        if tensor is not None:
            yield prefix + name, tensor
    for name, child in module["_modules"].items():
        if child is not None:
            yield from _module_state(child, f"{prefix}{name}.")


def choose(model: torch.nn.Module, states: Mapping[str, State]) -> tuple[State, list[str]]:
    """The state dict that fits best, under the model's own keys, and notes on what was passed over."""
    own = {_plain(key): key for key in model.state_dict()}
    fitted: dict[str, tuple[State, State]] = {}
    for place, stored in states.items():
        state = _unpruned({_plain(key): tensor for key, tensor in stored.items()}, own)
        # A trainer keeps the model under a prefix of its own choosing, such as "model." or "net.".
        prefixes = {key[: index + 1] for key in state for index, letter in enumerate(key) if letter == "."}
        for prefix in ["", *sorted(prefix for prefix in prefixes if prefix.count(".") <= 3)]:
            inside = {key.removeprefix(prefix): t for key, t in state.items() if key.startswith(prefix)}
            if known := {own[key]: tensor for key, tensor in inside.items() if key in own}:
                fitted[f"{place}.{prefix}".strip(".")] = (
                    known,
                    {k: t for k, t in inside.items() if k not in own},
                )
    if not fitted:
        example = next(iter(next(iter(states.values()))))
        raise MobilepackError(
            f"The checkpoint is for another model: its keys are like '{example}', and the model's like "
            f"'{next(iter(own), '')}'. Name the architecture that it was trained with."
        )
    most = max(len(known) for known, _ in fitted.values())
    best = [place for place, (known, _) in fitted.items() if len(known) == most]
    preferred = [place for place in best if set(place.split(".")) <= {"", *_PREFERRED}] or best
    if len(preferred) > 1:
        raise MobilepackError(
            f"Several sets of weights in the checkpoint fit: {', '.join(preferred)}. Save the one to ship alone."
        )
    state, unused = fitted[preferred[0]]
    if foreign := [key for key in unused if not _is_spare(key, model)]:
        raise MobilepackError(
            f"The checkpoint has weights that the model has no place for: {_some(foreign)}. "
            "Name the architecture that it was trained with, or remove those keys."
        )
    others = [place for place in best if place != preferred[0]]
    return state, [
        f"Loaded the weights under '{preferred[0]}', not those under {', '.join(others)}."
    ] if others else []


def load_state(model: torch.nn.Module, state: State) -> None:
    own = model.state_dict()
    loaded = {own[key].data_ptr() for key in state}  # tied weights are stored once
    missing = [
        key
        for key, tensor in own.items()
        if key not in state and tensor.data_ptr() not in loaded and not key.endswith("num_batches_tracked")
    ]
    if missing:
        raise MobilepackError(
            f"The checkpoint is missing {_some(missing)}. Pass one that has every weight of the model."
        )
    if wrong := [key for key, tensor in state.items() if tensor.shape != own[key].shape]:
        raise MobilepackError(
            f"'{wrong[0]}' is {list(state[wrong[0]].shape)} in the checkpoint, but {list(own[wrong[0]].shape)} in the "
            "model. Make the model with the settings that it was trained with, in a file.py:function."
        )
    marked: Any = OrderedDict(state)
    marked._metadata = getattr(own, "_metadata", None)  # some layers refuse to load without their version
    model.load_state_dict(marked, strict=False)


def trained_classes(model: torch.nn.Module, state: State) -> int | None:
    """The class count of a checkpoint that differs from the model only in the size of its last layer."""
    own = model.state_dict()
    differing = [
        (tensor.shape, own[key].shape) for key, tensor in state.items() if tensor.shape != own[key].shape
    ]
    counts = {stored[0] for stored, _ in differing if stored}
    return (
        counts.pop()
        if len(counts) == 1 and all(stored[1:] == made[1:] for stored, made in differing)
        else None
    )


def _plain(key: str) -> str:
    """Without the levels that DataParallel and torch.compile add."""
    words = [word for word in key.split(".") if word != "_orig_mod"]
    while len(words) > 1 and words[0] in _WRAPPERS:
        del words[0]
    return ".".join(words)


def _unpruned(state: State, own: Mapping[str, str]) -> State:
    """Fold the masks of torch.nn.utils.prune, unless the model has been pruned to take them."""
    for key in [key.removesuffix("_orig") for key in state if key.endswith("_orig") and key not in own]:
        if f"{key}_mask" in state:
            state[key] = state.pop(f"{key}_orig") * state.pop(f"{key}_mask")
    return state


def _is_spare(key: str, model: torch.nn.Module) -> bool:
    """Counters, buffers that this version of the model computes for itself, and heads used only in training."""
    head = key.partition(".")[0]
    if head.lower().startswith("aux") and getattr(model, head, False) is None:
        return True
    return key.endswith("num_batches_tracked") or key in dict(model.named_buffers())


def _some(keys: list[str]) -> str:
    return ", ".join(f"'{key}'" for key in keys[:5]) + (f" and {len(keys) - 5} more" if len(keys) > 5 else "")
