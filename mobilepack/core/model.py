"""A model on its way from the user to a format."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from mobilepack.core.recipe import ImageRecipe
from mobilepack.core.signature import Signature, Tensors

if TYPE_CHECKING:
    import torch

Route = Literal["export", "padded", "script", "trace", "onnx"]
"""How a model is captured.

export: torch.export. padded: an exported program with no data-dependent shape left in it. script and trace:
TorchScript. onnx: the user's own .onnx file.
"""


@dataclass(frozen=True)
class Case:
    """Inputs, and what the untouched eager model answers."""

    name: str
    inputs: Tensors
    outputs: Tensors
    origin: Literal["sample", "made up"] = "sample"


@dataclass(frozen=True)
class Subject:
    """The user's model, ready to capture. It lives in a child process, so changing it harms no caller."""

    signature: Signature
    cases: list[Case]
    """Capture sees only the first. The others are there to prove it right."""
    flat: torch.nn.Module | None
    """Takes the signature's inputs by position, and returns its outputs as a tuple. None for an .onnx file.

    Its child `model` is the user's module, in eval mode. With a recipe, its child `pixels` turns the
    pixel input into the tensor that `model` takes.
    """
    image: ImageRecipe | None = None
    onnx: Path | None = None
    tolerance: float = 1e-3


@dataclass(frozen=True)
class Captured:
    """A graph with flat tensor inputs and a flat tuple of outputs. Exactly one of its three forms is set."""

    route: Route
    signature: Signature
    example: tuple[torch.Tensor, ...]
    program: torch.export.ExportedProgram | None = None
    """Not yet decomposed. Formats share it, and must not change it in place."""
    script: torch.jit.ScriptModule | None = None
    onnx: Path | None = None
    plan: object | None = None
    """The optimizer's plan, for the format's `lowering` module. None in a float build."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class ExportRequest:
    captured: Captured
    platform: str
    runtime_version: str
    model_path: Path
    """Where to write, inside the new bundle. Other files that ship go beside it, under `app/`."""
    scratch: Path
    cases: list[Case]
    """For a format that must drop a pass which changes the answers."""
    tolerance: float = 1e-3
    extras: Path | None = None
    """Set when the user asked for the format's intermediate files, such as the plain .onnx."""
    dropped: tuple[str, ...] = ()
    """Those of `Exported.passes` to leave out, because the file was wrong with them."""


@dataclass(frozen=True)
class Exported:
    signature: Signature
    """The captured signature, with the types that the format had to change."""
    notes: tuple[str, ...] = ()
    layers: dict[str, str] = field(default_factory=dict)
    """The tensor in the file that each module produces, for a format with a `probe` module."""
    tolerance: float | None = None
    """Set when the file computes in less than float32."""
    passes: tuple[str, ...] = ()
    """Optimizing passes that the build may drop, one more at a time, if the file fails parity."""
