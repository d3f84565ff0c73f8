"""The typical error of a quantized model, whose largest error is too wide a limit to tell a fault by."""

from collections.abc import Mapping
from statistics import median

import numpy as np

from mobilepack.core.signature import Tensors
from mobilepack.parity.error import ordinary

_FEWEST = 8  # values, to have a typical error

Noise = Mapping[str, Mapping[str, float]]
"""By case, then by output."""


def noise(expected: Mapping[str, Tensors], actual: Mapping[str, Tensors]) -> Noise:
    """The root mean square error of each float output, over the deviation of its values in that case."""
    return {
        case: {
            name: float(np.sqrt(np.mean((ordinary(actual[case][name]) - ordinary(array)) ** 2)) / spread)
            for name, array in outputs.items()
            if array.dtype.kind == "f"
            and array.size >= _FEWEST
            and array.shape == actual[case][name].shape
            and (spread := ordinary(array).std())
        }
        for case, outputs in expected.items()
    }


def limits(found: Noise) -> dict[str, dict[str, float]]:
    """From the host's errors. Another processor rounds afresh, so a case is allowed twice its own or the usual one."""
    names = {name for errors in found.values() for name in errors}
    usual = {name: median(errors[name] for errors in found.values() if name in errors) for name in names}
    return {
        case: {name: float(f"{2 * max(error, usual[name], 0.1):.2g}") for name, error in errors.items()}
        for case, errors in found.items()
    }


def problems(found: Noise, allowed: Noise) -> list[str]:
    return [
        f"Output '{name}' in the case '{case}' is off throughout, by {error:.2g} of its spread. "
        f"The rounding of this optimized model explains up to {limit:g}."
        for case, errors in found.items()
        for name, error in errors.items()
        if error > (limit := allowed.get(case, {}).get(name, np.inf))
    ]
