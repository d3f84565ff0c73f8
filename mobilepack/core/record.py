"""The contents of `bundle.json`."""

from typing import Literal

from mobilepack.core.recipe import ImageRecipe, TextRecipe
from mobilepack.core.results import Check, FormatChoice, Optimization
from mobilepack.core.signature import Signature
from mobilepack.core.value import Value

FORMAT_VERSION = 1


class CaseInfo(Value):
    name: str
    """The sample's file name or line, or what a made-up case varies."""
    file: str
    """An .npz with `input/NAME` and `output/NAME` (the eager model's), relative to the bundle."""
    origin: Literal["sample", "made up"]
    photo: str | None = None
    """A copy of the sample's own file, for photo-in parity."""


class Record(Value):
    format_version: int = FORMAT_VERSION
    name: str
    platform: str
    format: str
    runtime: str
    runtime_version: str
    model_file: str
    manifest_file: str
    signature: Signature
    route: str
    """How the model was captured."""
    tolerance: float
    image: ImageRecipe | None = None
    text: TextRecipe | None = None
    labels_file: str | None = None
    cases: tuple[CaseInfo, ...] = ()
    layers: dict[str, str] = {}
    """The tensor in the model file that each of the user's modules produces, in running order."""
    probe_file: str | None = None
    """For a format that cannot be tapped afterwards: a second model file, whose outputs are `layers`."""
    checks: tuple[Check, ...] = ()
    optimization: Optimization | None = None
    choices: tuple[FormatChoice, ...] = ()
    notes: tuple[str, ...] = ()
    model_bytes: int = 0
    download_bytes: int = 0
    """The model file, deflated as a store delivers it."""
    tools: dict[str, str] = {}
    build_key: str | None = None
    """A digest of all that went into the build; an equal one means that there is nothing to do."""
    files: dict[str, str] = {}
    """The SHA-256 of every other file that the build wrote."""

    @property
    def noise_limits(self) -> dict[str, dict[str, float]]:
        return self.optimization.noise_limits if self.optimization else {}
