"""How a photo or a sentence becomes a model's input."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from mobilepack.core.value import Value

Side = Annotated[int, Field(gt=0, le=8192)]


class ImageRecipe(Value):
    """The app does EXIF rotation, `fit` and `interpolation`; the model does the rest."""

    size: tuple[Side, Side]
    """Height and width of the model's input."""
    fit: Literal["crop", "stretch", "letterbox"]
    """crop: scale the short side to `resize`, cut out the centre. letterbox: scale to fit, pad with `fill`."""
    resize: Side | None = None
    """For `crop`. Without it, the photo is scaled just enough to cover `size`."""
    interpolation: Literal["nearest", "bilinear", "bicubic"] = "bilinear"
    """As Pillow computes it: antialiased when shrinking."""
    fill: Annotated[int, Field(ge=0, le=255)] = 114
    channels: Literal["RGB", "BGR", "L"] = "RGB"
    """The order that the model was trained on, or L for grey. The bundle always takes RGB."""
    scale: float = 1 / 255
    mean: tuple[float, ...]
    std: tuple[Annotated[float, Field(gt=0)], ...]
    """The model sees (pixel * scale - mean) / std, with mean and std in the order of `channels`."""
    layout: Literal["NCHW", "NHWC", "CHW list"] = "NCHW"
    """The last is a list of one image with no batch axis, as torchvision's detectors take."""

    @model_validator(mode="after")
    def _one_value_per_channel(self) -> Self:
        if not {len(self.mean), len(self.std)} <= {1, len(self.channels)}:
            raise ValueError(f"mean and std need one value, or one for each channel of {self.channels}")
        if self.resize and (self.fit != "crop" or self.resize < max(self.size)):
            raise ValueError('resize goes with fit = "crop", and is at least as large as size')
        return self


class TextRecipe(Value):
    """The tokenizer itself is the bundle's app/tokenizer.json."""

    inputs: dict[str, Literal["ids", "attention_mask", "type_ids"]]
    """Which part of an encoding each input takes."""
    max_length: int
    pad_id: int = 0
    pad: bool = False
    """Whether every text is padded to `max_length`, for a model of fixed length."""
