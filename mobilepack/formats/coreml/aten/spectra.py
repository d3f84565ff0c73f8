"""Spectrograms. Core ML has no complex numbers and no FFT, so a spectrum is two products with a fixed matrix."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mobilepack.formats.coreml.aten.values import Var, aten, cast, is_static
from mobilepack.formats.coreml.tools import mb

_LONGEST = 8192  # the matrices grow with the square of the length
_MOVES = (
    aten.alias,
    aten.clone,
    aten.permute,
    aten.select,
    aten.slice,
    aten.squeeze,
    aten.unsqueeze,
    aten.view,
)


@dataclass(frozen=True)
class Complex:
    real: Var
    imaginary: Var


def apply(target: Any, args: Any, on_part: Callable[[Var], Var]) -> Any:
    """An operator that makes or takes a spectrum. `on_part` applies it to a real tensor in the spectrum's place."""
    x, packet = args[0], target.overloadpacket
    if packet is aten._fft_r2c:
        return _transform(*args)
    if isinstance(x, Complex):
        if packet in _MOVES or (packet in (aten.mul, aten.div) and not isinstance(args[1], Complex)):
            return Complex(on_part(x.real), on_part(x.imaginary))
        if packet is aten.abs:
            return mb.sqrt(x=mb.add(x=mb.square(x=x.real), y=mb.square(x=x.imaginary)))
        if packet is aten.view_as_real:
            return mb.stack(values=[x.real, x.imaginary], axis=-1)
    raise NotImplementedError("it has no complex numbers")


def _transform(x: Var, axes: list[int], normalization: int, one_sided: bool) -> Complex:
    length = x.shape[-1]
    if list(axes) != [x.rank - 1] or not is_static(length) or length > _LONGEST:
        raise NotImplementedError(
            f"a transform must be along the last axis, of a fixed length up to {_LONGEST}"
        )
    waves = np.fft.fft(np.eye(length // 2 + 1 if one_sided else length, length)) / length ** (
        normalization / 2
    )
    return Complex(*(mb.linear(x=x, weight=cast(part, "fp32")) for part in (waves.real, waves.imag)))
