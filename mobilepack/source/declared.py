"""Inputs as the user declares them: NAME:1x3x224x224:float32, or NAME:1xlength=1..512:int64."""

import math
import re
from dataclasses import dataclass
from typing import get_args

from mobilepack.core.errors import MobilepackError
from mobilepack.core.tree import identifier
from mobilepack.runtimes.exchange import Dtype

MAX_ELEMENTS = 1 << 28
_ALIASES = {"float": "float32", "double": "float64", "half": "float16", "long": "int64", "int": "int32"}
_DYNAMIC = re.compile(r"(?:(?P<name>[^\W\d]\w*)|[?*]|-1)?(?:=?(?P<min>\d+)(?:\.\.|-)(?P<max>\d+))?")


@dataclass(frozen=True)
class Dynamic:
    """A dynamic axis. With no range given, the model is asked what it accepts."""

    name: str | None = None
    min: int | None = None
    max: int | None = None


@dataclass(frozen=True)
class Declared:
    name: str
    shape: tuple[int | Dynamic, ...]
    dtype: str | None


def parse(text: str) -> Declared:
    def refuse(why: str) -> MobilepackError:
        return MobilepackError(
            f"--input '{text}': {why}. Write NAME:SHAPE:TYPE, as in image:1x3x224x224:float32 or, with a dynamic "
            "axis, ids:1xlength=1..512:int64. Part the axes with commas if a name has an x in it."
        )

    parts = [part.strip() for part in text.split(":")]
    if len(parts) not in (2, 3) or not parts[0]:
        raise refuse("it has no name or no shape")
    dtype = parts[2].lower().removeprefix("torch.") if len(parts) == 3 else None
    dtype = _ALIASES.get(dtype or "", dtype)
    if dtype and dtype not in get_args(Dtype):
        raise refuse(f"the type is not one of {', '.join(get_args(Dtype))}")
    written = parts[1].strip("[]()").replace(" ", "")
    separator = "," if "," in written else "[x\N{MULTIPLICATION SIGN}]|(?<=\\d)X(?=\\d)"
    shape: list[int | Dynamic] = []
    for word in [] if written in ("", "scalar") else re.split(separator, written.rstrip(",")):
        if word.isdecimal() and int(word) > 0:
            shape.append(int(word))
        elif word and (match := _DYNAMIC.fullmatch(word)):
            low, high = (int(bound) if bound else None for bound in match.group("min", "max"))
            if low is not None and high is not None and not 0 < low < high:
                raise refuse(f"the range in '{word}' must start at 1 or more, and rise")
            shape.append(Dynamic(match["name"] and identifier(match["name"], set(), "axis"), low, high))
        else:
            raise refuse(f"'{word}' is not a size")
    if math.prod(size if isinstance(size, int) else size.min or 1 for size in shape) > MAX_ELEMENTS:
        raise refuse(f"it is past the limit of {MAX_ELEMENTS:,} elements")
    return Declared(parts[0], tuple(shape), dtype)
