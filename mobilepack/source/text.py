"""Text files, and sentences as a model's inputs. Imports no framework."""

from pathlib import Path

import numpy as np

from mobilepack.core.errors import MobilepackError
from mobilepack.core.install import require
from mobilepack.core.recipe import TextRecipe
from mobilepack.core.signature import Tensors

MAX_TEXT_BYTES = 100 << 20


def read_text(path: Path) -> str:
    if not path.is_file():
        raise MobilepackError(f"There is no file {path}. Check the path.")
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise MobilepackError(
            f"{path} is over the limit of {MAX_TEXT_BYTES >> 20} MB for text. Use a part of it."
        )
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise MobilepackError(f"{path} is not UTF-8 text. Save it with the UTF-8 encoding.") from None


class Encoder:
    def __init__(self, tokenizer_json: str, recipe: TextRecipe) -> None:
        require("tokenizers", "text", "Text as input")
        from tokenizers import Tokenizer

        self._recipe = recipe
        self._tokenizer = Tokenizer.from_str(tokenizer_json)
        self._tokenizer.enable_truncation(recipe.max_length)
        self._tokenizer.no_padding()
        if recipe.pad:
            self._tokenizer.enable_padding(length=recipe.max_length, pad_id=recipe.pad_id)

    def __call__(self, text: str) -> Tensors:
        encoding = self._tokenizer.encode(text)
        return {
            name: np.array([getattr(encoding, part)], np.int64) for name, part in self._recipe.inputs.items()
        }
