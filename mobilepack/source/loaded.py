"""A model with all that its source knows about it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from mobilepack.core.recipe import ImageRecipe, TextRecipe

if TYPE_CHECKING:
    import torch

    from mobilepack.source.declared import Declared
    from mobilepack.source.interface import Call


@dataclass(frozen=True)
class Loaded:
    module: torch.nn.Module | None = None
    onnx: Path | None = None
    """Set in place of `module` for an .onnx file."""
    image: ImageRecipe | None = None
    text: TextRecipe | None = None
    tokenizer_json: str | None = None
    labels: list[str] | None = None
    example: Call | None = None
    """The inputs that an exported program was saved with."""
    declared: tuple[Declared, ...] = ()
    """The inputs that the file itself declares."""
    untrained: tuple[str, ...] = ()
    """Weights that the zoo's file lacks. They are harmless only if inference never uses them."""
    was_half: bool = False
    """Whether the weights were made float32, as its inputs then must be."""
    notes: tuple[str, ...] = ()
