"""The user's model behind a flat interface: tensors in by position, a tuple of tensors out."""

from typing import Any

import torch

from mobilepack.core.recipe import ImageRecipe
from mobilepack.core.tree import Tree

_LUMA = (0.299, 0.587, 0.114)


class Pixels(torch.nn.Module):
    """8-bit RGB pixels, 1 x height x width x 3, to the normalized tensor that the model was trained on."""

    gain: torch.Tensor
    offset: torch.Tensor
    luma: torch.Tensor

    def __init__(self, recipe: ImageRecipe) -> None:
        super().__init__()
        self.reverse, self.grey = recipe.channels == "BGR", recipe.channels == "L"
        self.channels_first, self.unbatched = recipe.layout != "NHWC", recipe.layout == "CHW list"
        mean, std = (
            torch.tensor(recipe.mean, dtype=torch.float64),
            torch.tensor(recipe.std, dtype=torch.float64),
        )
        shape = (1, -1, 1, 1) if self.channels_first else (1, 1, 1, -1)
        self.register_buffer("gain", (recipe.scale / std).float().reshape(shape))
        self.register_buffer("offset", (-mean / std).float().reshape(shape))
        self.register_buffer("luma", torch.tensor(_LUMA))

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        image = pixels.to(torch.float32)
        if self.reverse:
            image = torch.cat([image[:, :, :, 2:3], image[:, :, :, 1:2], image[:, :, :, 0:1]], dim=3)
        if self.grey:
            image = (image * self.luma).sum(dim=3, keepdim=True)
        if self.channels_first:
            image = image.permute(0, 3, 1, 2).contiguous()
        image = image * self.gain + self.offset
        return image[0] if self.unbatched else image


class Flat(torch.nn.Module):
    """The first `positional` entries of `input_tree` are passed by position, and the rest by keyword."""

    output_tree: Tree

    def __init__(
        self, model: torch.nn.Module, input_tree: Tree, positional: int, image: ImageRecipe | None = None
    ) -> None:
        super().__init__()
        self.model = model
        self.pixels = Pixels(image) if image else None
        self.input_tree = input_tree
        self.input_names = input_tree.names
        self.positional = positional
        self.training = False

    def nested(self, *inputs: torch.Tensor) -> Any:
        """The model's own answer."""
        flat = dict(zip(self.input_names, inputs, strict=True))
        if self.pixels is not None:
            flat[self.input_names[0]] = self.pixels(inputs[0])
        arguments = list(self.input_tree.unflatten(flat).items())
        return self.model(
            *(value for _, value in arguments[: self.positional]), **dict(arguments[self.positional :])
        )

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self.output_tree.flatten(self.nested(*inputs)).values())
