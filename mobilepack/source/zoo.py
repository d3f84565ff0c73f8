"""Models by name from timm, torchvision and Hugging Face, each with its own recipe and labels."""

import difflib
import inspect
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from mobilepack.core.errors import MobilepackError, summarize
from mobilepack.core.install import require
from mobilepack.core.recipe import ImageRecipe, TextRecipe
from mobilepack.source import checkpoints
from mobilepack.source.labels import one_line
from mobilepack.source.loaded import Loaded
from mobilepack.source.parameters import Parameters

_ENCODING_PARTS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
_PILLOW_FILTERS = {0: "nearest", 2: "bilinear", 3: "bicubic"}
_MAX_TOKENS = 512

Maker = Callable[[str, bool, int | None], Loaded]
"""Takes the model's name, whether to fetch its pretrained weights, and another number of classes."""


def load(zoo: str, name: str, weights: Path | None) -> Loaded:
    module, extra, make = ZOOS[zoo]
    require(module, extra, f"{zoo}:{name}")
    states = checkpoints.read_states(weights) if weights else None
    try:
        loaded = make(name, states is None, None)
    except MobilepackError:
        raise
    except Exception as error:
        raise MobilepackError(
            f"{zoo}:{name} could not be loaded with its pretrained weights: {summarize(error, 2)}\n"
            "Check the name and the network, or pass your own --weights."
        ) from error
    if states is None:
        return loaded
    assert loaded.module
    if hasattr(loaded.module, "transform_input"):
        raise MobilepackError(
            f"{zoo}:{name} rescales its input only if it began as the pretrained model, which a checkpoint does not "
            "record. Make it in a file.py:function, with the transform_input that it was trained with."
        )
    state, notes = checkpoints.choose(loaded.module, states)
    if classes := checkpoints.trained_classes(loaded.module, state):
        loaded = replace(make(name, False, classes), labels=None)
    assert loaded.module
    checkpoints.load_state(loaded.module, state)
    return replace(loaded, notes=tuple(notes))


def described(module: torch.nn.Module) -> Loaded:
    """A module from the user's own code, with its recipe if it is a timm model that carries one."""
    return (
        _timm_facts(module) if isinstance(getattr(module, "pretrained_cfg", None), dict) else Loaded(module)
    )


def _timm(name: str, pretrained: bool, classes: int | None) -> Loaded:
    import timm

    if ":" not in name and not timm.is_model(name):
        raise _unknown("timm", name, timm.list_models())
    return _timm_facts(timm.create_model(name, pretrained=pretrained, num_classes=classes))


def _timm_facts(model: Any) -> Loaded:
    from timm.data import ImageNetInfo, infer_imagenet_subset, resolve_model_data_config

    config = resolve_model_data_config(model)
    channels, *size = config["input_size"]
    image = None
    if config["crop_mode"] == "center" or (config["crop_mode"] == "squash" and config["crop_pct"] == 1):
        crops = config["crop_mode"] == "center"
        image = ImageRecipe(
            size=tuple(size),
            fit="crop" if crops else "stretch",
            resize=int(max(size) / min(config["crop_pct"], 1)) if crops else None,
            interpolation=config["interpolation"],
            channels="RGB" if channels == 3 else "L",
            mean=config["mean"],
            std=config["std"],
        )
    labels = model.pretrained_cfg.get("label_names")
    if not labels and (subset := infer_imagenet_subset(model)):
        labels = ImageNetInfo(subset).label_descriptions()
    return Loaded(model, image=image, labels=labels)


def _torchvision(name: str, pretrained: bool, classes: int | None) -> Loaded:
    from torchvision import models

    name, _, variant = name.lower().partition(".")
    if name not in models.list_models():
        raise _unknown("torchvision", name, models.list_models())
    weights = models.get_model_weights(name)[variant.upper() or "DEFAULT"]
    builder = models.get_model_builder(name)
    options: dict[str, Any] = {"num_classes": classes} if classes else {}
    if "weights_backbone" in inspect.signature(builder).parameters:
        options["weights_backbone"] = None
    model = builder(weights=weights if pretrained else None, **options)
    return Loaded(
        model, image=_torchvision_recipe(model, weights.transforms()), labels=weights.meta.get("categories")
    )


def _torchvision_recipe(model: Any, preset: Any) -> ImageRecipe | None:
    match type(preset).__name__:
        case "ImageClassification" | "SemanticSegmentation":
            crop = getattr(preset, "crop_size", None)
            side = (crop or preset.resize_size)[0]
            return ImageRecipe(
                size=(side, side),
                fit="crop" if crop else "stretch",
                resize=preset.resize_size[0] if crop else None,
                interpolation=preset.interpolation.value,
                mean=preset.mean,
                std=preset.std,
            )
        case "ObjectDetection":  # these normalize inside the model
            fixed = model.transform.fixed_size
            size = fixed[::-1] if fixed else (model.transform.min_size[-1],) * 2
            return ImageRecipe(
                size=size, fit="stretch" if fixed else "letterbox", mean=(0,), std=(1,), layout="CHW list"
            )
    return None


def _hugging_face(name: str, pretrained: bool, classes: int | None) -> Loaded:
    import transformers

    config = transformers.AutoConfig.from_pretrained(name, **({"num_labels": classes} if classes else {}))
    config.use_cache = False
    architecture = getattr(transformers, (config.architectures or ["AutoModel"])[0], transformers.AutoModel)
    # Eager attention is the same arithmetic in operators that every runtime has.
    options = {"attn_implementation": "eager", "dtype": torch.float32}
    untrained: tuple[str, ...] = ()
    if pretrained:
        model, report = architecture.from_pretrained(name, config=config, output_loading_info=True, **options)
        untrained = tuple(sorted(report["missing_keys"]))
    else:
        model = architecture._from_config(config, **options)
    labels = [one_line(str(label)) for _, label in sorted((config.id2label or {}).items())]
    loaded = Loaded(model, labels=labels if labels and labels[0] != "LABEL_0" else None, untrained=untrained)
    if model.main_input_name == "pixel_values":
        return replace(loaded, image=_processor_recipe(transformers.AutoImageProcessor.from_pretrained(name)))
    return with_tokenizer(loaded, name) if model.main_input_name == "input_ids" else loaded


def with_tokenizer(loaded: Loaded, name: str) -> Loaded:
    """`name` is a Hugging Face model, or a folder that holds a tokenizer."""
    require("transformers", "text", "A tokenizer")
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    parts = {key: part for key, part in _ENCODING_PARTS.items() if key in tokenizer.model_input_names}
    if loaded.module:
        parameters = Parameters.of(loaded.module)
        taken = parameters.names if "input_ids" in parameters.names else parameters.required
        parts = (
            {key: parts[key] for key in taken if key in parts}
            if "input_ids" in taken
            else dict(zip(taken, _ENCODING_PARTS.values(), strict=False))
        )
    recipe = TextRecipe.model_validate(
        {
            "inputs": parts,
            "max_length": min(tokenizer.model_max_length, _MAX_TOKENS),
            "pad_id": tokenizer.pad_token_id or 0,
        }
    )
    return replace(loaded, text=recipe, tokenizer_json=tokenizer.backend_tokenizer.to_str())


def _processor_recipe(processor: Any) -> ImageRecipe | None:
    """None for a processor whose steps a recipe cannot express."""
    settings = processor.to_dict()
    size, crop = settings.get("size") or {}, settings.get("do_center_crop") and settings.get("crop_size")
    short, share = size.get("shortest_edge"), settings.get("crop_pct")
    geometry: dict[str, Any]
    if size.get("height") and (not crop or crop == size):
        geometry = {"size": (size["height"], size["width"]), "fit": "stretch"}
    elif short and crop:
        geometry = {"size": (crop["height"], crop["width"]), "fit": "crop", "resize": short}
    elif short and share:  # ConvNeXt's and ResNet's: large inputs are stretched
        geometry = {
            "size": (short, short),
            **({"fit": "crop", "resize": int(short / share)} if short < 384 else {"fit": "stretch"}),
        }
    else:
        return None
    if (
        settings.get("resample") not in _PILLOW_FILTERS
        or settings.get("rescale_offset")
        or settings.get("include_top")
    ):
        return None
    normalizes = settings.get("do_normalize")
    return ImageRecipe(
        **geometry,
        interpolation=_PILLOW_FILTERS[settings["resample"]],  # type: ignore[arg-type]
        channels="BGR" if settings.get("do_flip_channel_order") else "RGB",
        scale=settings["rescale_factor"] if settings.get("do_rescale") else 1,
        mean=settings["image_mean"] if normalizes else (0,),
        std=settings["image_std"] if normalizes else (1,),
    )


def _unknown(zoo: str, name: str, known: list[str]) -> MobilepackError:
    close = difflib.get_close_matches(name.partition(".")[0], known)
    return MobilepackError(
        f"{zoo} has no model '{name}'. "
        + (f"Did you mean {' or '.join(close)}?" if close else "Check the name.")
    )


ZOOS: dict[str, tuple[str, str, Maker]] = {
    "timm": ("timm", "vision", _timm),
    "torchvision": ("torchvision", "vision", _torchvision),
    "hf": ("transformers", "text", _hugging_face),
}
"""The package, its install extra, and the maker."""
