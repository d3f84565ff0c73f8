"""The one comparer: names, shapes and types first, then values. docs/parity.md states its rules."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np

from mobilepack.core.results import Comparison, OutputError, Status
from mobilepack.core.signature import Array, Tensors
from mobilepack.parity import noise
from mobilepack.parity.error import Scale, ordinary
from mobilepack.parity.rows import COARSE, align, row_count

DEFAULT_TOLERANCE = 1e-3
_ALMOST_ZERO = 1e-6
_MOST_LONE = 0.35
_FLAT = 2e-3  # answers that differ by less between cases would pass for each other


def compare(
    expected: Mapping[str, Tensors],
    actual: Mapping[str, Tensors],
    tolerance: float = DEFAULT_TOLERANCE,
    noise_limits: noise.Noise | None = None,
) -> Comparison:
    """Judge the outputs of each case, by the case's name. "not run" means that the cases prove nothing."""
    if problems := _structure_problems(expected, actual):
        return Comparison(status="failed", problems=tuple(problems))
    names = list(next(iter(expected.values())))
    scales = {name: Scale([outputs[name] for outputs in expected.values()]) for name in names}
    errors: dict[str, dict[str, float]] = {}
    notes: list[str] = []
    lone: Counter[str] = Counter()
    for case, wanted in expected.items():
        errors[case], case_notes = _case_errors(wanted, actual[case], scales, tolerance, lone)
        notes += [f"{case}: {note}" for note in case_notes]

    outputs = []
    for name in names:
        worst = max(errors, key=lambda case: errors[case][name])
        error = errors[worst][name]
        pairs = [(expected[case][name], actual[case][name]) for case in expected]
        top1, top5 = _agreement(pairs, 1), _agreement(pairs, 5)
        outputs.append(
            OutputError(
                name=name,
                error=error,
                tolerance=tolerance,
                worst_case=worst,
                top1_agreement=top1,
                top5_agreement=top5,
            )
        )
        if error > tolerance:
            problems.append(
                _mismatch(name, worst, expected[worst][name], actual[worst][name], error, tolerance)
            )
        elif tolerance >= COARSE and lone[name] > _MOST_LONE * (rows := sum(map(row_count, chain(*pairs)))):
            problems.append(
                f"Output '{name}' has other detections: {lone[name]} of {rows} rows have no partner."
            )
        elif top1 is not None and top1 < 1:
            notes.append(f"{name}: near tie: the top score changed only between scores within the tolerance")
        elif error and pairs[0][0].dtype.kind != "f":
            notes.append(f"{name}: near tie: up to {error:.3%} of its elements differ")

    if noise_limits and not problems:
        problems = noise.problems(noise.noise(expected, actual), noise_limits)
    status: Status = "failed" if problems else "passed"
    if not problems:
        flat = {
            name: why
            for name in names
            if (why := _flatness([e[name] for e in expected.values()], scales[name]))
        }
        lines = [f"'{name}' {why}" for name, why in flat.items()]
        if len(flat) == len(names) or any(not any(e[name].size for e in expected.values()) for name in flat):
            status = "not run"
            problems.append(
                f"The cases prove nothing: the outputs are too flat to tell right from wrong ({'; '.join(lines[:3])}). "
                "Pass real --samples on which the model finds something, and check that its trained weights are loaded."
            )
        else:
            notes += [f"{line}, so it proves little" for line in lines]
    return Comparison(
        status=status,
        outputs=tuple(outputs),
        cases={case: max(by_name.values(), default=0.0) for case, by_name in errors.items()},
        problems=tuple(problems),
        notes=tuple(notes),
    )


def _structure_problems(expected: Mapping[str, Tensors], actual: Mapping[str, Tensors]) -> list[str]:
    for case, wanted in expected.items():
        if case not in actual:
            return [f"There are no outputs for the case '{case}'."]
        if set(actual[case]) != set(wanted):
            return [f"The outputs are named {list(actual[case])}, not {list(wanted)}."]
        if problems := [
            f"Output '{name}' is {actual[case][name].dtype}, not {array.dtype}."
            for name, array in wanted.items()
            if actual[case][name].dtype != array.dtype
        ]:
            return problems
    return []


def _case_errors(
    expected: Tensors, actual: Tensors, scales: Mapping[str, Scale], tolerance: float, lone: Counter[str]
) -> tuple[dict[str, float], list[str]]:
    """`lone` counts the rows of each output that found no partner."""

    def measure(wanted: Tensors, got: Tensors) -> dict[str, float]:
        return {
            name: scales[name].error(array, got[name]) if array.shape == got[name].shape else math.inf
            for name, array in wanted.items()
        }

    errors, notes = measure(expected, actual), []
    if max(errors.values(), default=0) > tolerance:
        for group in align(expected, actual, scales, tolerance):
            paired = measure(group.expected, group.actual)
            if max(paired.values()) < max(errors[name] for name in paired):
                errors.update(paired)
                notes.append(group.note)
                lone.update(dict.fromkeys(paired, group.lone))
    return errors, notes


def _mismatch(name: str, case: str, expected: Array, actual: Array, error: float, tolerance: float) -> str:
    where = f"Output '{name}' in the case '{case}'"
    if expected.shape != actual.shape:
        return f"{where} has shape {list(actual.shape)}, not {list(expected.shape)}."
    if math.isinf(error):
        return (
            f"{where} has NaN or infinite values in other places than its reference. No tolerance would pass."
        )
    gaps = np.abs(ordinary(actual) - ordinary(expected))
    at = tuple(int(index) for index in np.unravel_index(gaps.argmax(), gaps.shape))
    step = 10.0 ** (math.floor(math.log10(error)) - 1)
    return (
        f"{where} is off by {error:.3g} of its scale, and the tolerance is {tolerance:g}: at {list(at)} it is "
        f"{actual[at]:.6g}, not {expected[at]:.6g}. --tolerance {(error // step + 1) * step:.2g} would pass."
    )


def _agreement(pairs: Sequence[tuple[Array, Array]], k: int) -> float | None:
    """For scores over classes: how many of the reference's top k are in the other side's, as a share."""
    shares = []
    for expected, actual in pairs:
        if expected.dtype.kind != "f" or expected.ndim != 2 or expected.shape != actual.shape:
            return None
        if expected.shape[1] <= k or expected.shape[1] != pairs[0][0].shape[1]:
            return None
        ours, theirs = (np.argsort(-scores, axis=1, kind="stable")[:, :k] for scores in (expected, actual))
        shares.append((ours[:, :, None] == theirs[:, None, :]).any(axis=2).mean(axis=1))
    rows = np.concatenate(shares)
    return float(rows.mean()) if rows.size else None


def _flatness(references: Sequence[Array], scale: Scale) -> str | None:
    first = references[0]
    if not any(reference.size for reference in references):
        return "is empty in every case"
    if all(np.isnan(reference).all() for reference in references):
        return "is NaN in every case"
    if scale.peak < _ALMOST_ZERO:
        return "is almost zero in every case"
    if len(references) > 1 and all(
        other.shape == first.shape and scale.error(first, other) <= (_FLAT if first.dtype.kind == "f" else 0)
        for other in references[1:]
    ):
        return "is the same in every case"
    return None
