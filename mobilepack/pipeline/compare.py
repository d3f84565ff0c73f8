"""`mobilepack compare`: two dumps of outputs, or a bundle and a dump."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from mobilepack.bundle.folder import RECORD_FILE, Bundle, open_bundle
from mobilepack.core.errors import MobilepackError, os_errors_explained
from mobilepack.core.files import sha256
from mobilepack.core.model import Case
from mobilepack.core.results import Comparison
from mobilepack.core.signature import Tensors, cast
from mobilepack.parity import causes, comparer
from mobilepack.parity.error import relative_error
from mobilepack.pipeline import checking, explaining
from mobilepack.pipeline.load import load
from mobilepack.runtimes import exchange
from mobilepack.source import arrays


class Explained(Comparison):
    causes: tuple[str, ...] = ()

    def error(self) -> MobilepackError | None:
        lines = [*self.problems, *(f"Likely cause: {cause}" for cause in self.causes)]
        return checking.error_for(self.status, "\n".join(lines)) if self.status != "passed" else None


@dataclass(frozen=True)
class Dump:
    path: Path
    outputs: dict[str, Tensors]
    inputs: dict[str, Tensors] = field(default_factory=dict)
    model_sha256: str | None = None


def compare(
    a: str | os.PathLike[str], b: str | os.PathLike[str], *, tolerance: float | None = None
) -> Explained:
    """`a` is the reference, unless only `b` is a bundle. Raises CheckFailed on a mismatch."""
    result = compare_paths(Path(a), Path(b), tolerance)
    if error := result.error():
        raise error
    return result


@os_errors_explained()
def compare_paths(a: Path, b: Path, tolerance: float | None) -> Explained:
    if (b / RECORD_FILE).exists() and not (a / RECORD_FILE).exists():
        a, b = b, a
    if (a / RECORD_FILE).exists():
        bundle = open_bundle(a)
        return _against_bundle(bundle, _read(b), tolerance)
    expected, dump = _read(a).outputs, _read(b)
    given = dump.outputs if set(dump.outputs) == set(expected) else _by_order(expected, dump)
    actual = {case: _as(expected[case], given[case], b) for case in expected}
    comparison = comparer.compare(expected, actual, tolerance or comparer.DEFAULT_TOLERANCE)
    worst = _worst(comparison)
    return Explained(
        **dict(comparison),
        causes=tuple(causes.find_causes({}, expected[worst], actual[worst]) if worst else ()),
    )


def _against_bundle(bundle: Bundle, dump: Dump, tolerance: float | None) -> Explained:
    signature, known = bundle.record.signature, list(bundle.cases())
    input_names = [spec.name for spec in signature.inputs]
    by_name = {case.name: case for case in known} | {
        alias: case
        for info, case in zip(bundle.record.cases, known, strict=True)
        for alias in (Path(info.file).stem, Path(info.name).stem)
    }
    cases, actual, fed = {}, {}, {}
    for key, tensors in dump.outputs.items():
        fed[key] = dump.inputs.get(key) or {name: tensors[name] for name in input_names if name in tensors}
        raw = {name: array for name, array in tensors.items() if name not in input_names}
        names = (
            [spec.name for spec in signature.outputs]
            if len(raw) == len(signature.outputs)
            else list(known[0].outputs)
        )
        outputs = signature.from_file(arrays.match(raw, names, str(dump.path)))
        cases[key] = by_name.get(key) or _unnamed_case(bundle, key, fed[key], outputs, known, dump.path)
        actual[key] = _as(cases[key].outputs, outputs, dump.path)
    limits = bundle.record.noise_limits
    # An app's own input is allowed as much as the noisiest of the samples.
    real = (limits.get(case.name, {}) for case in known if case.origin == "sample")
    usual = max(real, key=lambda by_output: sum(by_output.values()), default={})
    noise_limits = {key: limits.get(case.name, usual) for key, case in cases.items()}
    comparison = comparer.compare(
        {key: case.outputs for key, case in cases.items()},
        actual,
        tolerance or bundle.record.tolerance,
        None if tolerance else noise_limits,
    )
    if dump.model_sha256 not in (None, sha256(bundle.model_path)):
        return Explained(
            **dict(comparison.model_copy(update={"status": "failed"})), causes=(checking.DIFFERENT_FILE,)
        )
    found: list[str] = []
    if worst := _worst(comparison):
        case = cases[worst]
        if fed[worst] and set(fed[worst]) <= set(input_names):
            found = causes.input_causes(case.inputs, fed[worst], explaining.other_resizes(bundle, case))
        # An app's dump does not always say which case it answers, and a wrong answer may be nearest to any.
        for candidate in [case] if worst in by_name or fed[worst] else known:
            found = found or explaining.usual_causes(bundle, candidate, candidate.outputs, actual[worst])
    return Explained(**dict(comparison), causes=tuple(found))


def _unnamed_case(
    bundle: Bundle, key: str, inputs: Tensors, outputs: Tensors, known: list[Case], path: Path
) -> Case:
    """With its inputs, a dump is its own case. Without, it is taken for the case that it is nearest to."""
    specs = bundle.record.signature.inputs
    if len(inputs) == len(specs):
        ordered = arrays.match(inputs, [spec.name for spec in specs], str(path))
        typed = {spec.name: cast(ordered[spec.name], spec.dtype, spec.name) for spec in specs}
        with load(bundle) as model:
            return Case(key, typed, model.run(typed))

    def distance(case: Case) -> float:
        return max(
            relative_error(case.outputs[name], array)
            for name, array in _as(case.outputs, outputs, path).items()
        )

    return min(known, key=distance)


def _read(path: Path) -> Dump:
    if (path / RECORD_FILE).exists():
        return Dump(path, {case.name: case.outputs for case in open_bundle(path).cases()})
    folder = path.parent if path.name == "result.json" else path
    if (folder / "result.json").exists():
        result = exchange.read_result(folder)
        if result.status != "ok":
            raise exchange.runtime_error(result.error or "it gave no reason")
        dump = Dump(path, exchange.read_outputs(folder, result), model_sha256=result.model_sha256)
    else:
        files = sorted(path.iterdir()) if path.is_dir() else [path]
        dump = Dump(path, {})
        for file in files:
            if file == path or (file.suffix.lower() in arrays.SUFFIXES and not file.name.startswith(".")):
                found = arrays.read_arrays(file)
                inputs = {
                    name.removeprefix("input/"): found.pop(name)
                    for name in list(found)
                    if name.startswith("input/")
                }
                dump.outputs[file.stem] = {
                    name.removeprefix("output/"): array for name, array in found.items()
                }
                dump.inputs[file.stem] = inputs
    if not dump.outputs or not all(dump.outputs.values()):
        raise MobilepackError(
            f"{path} holds no outputs. Name a bundle, a harness's result folder, or .npy or .npz files."
        )
    return dump


def _by_order(expected: dict[str, Tensors], dump: Dump) -> dict[str, Tensors]:
    if len(expected) != len(dump.outputs):
        raise MobilepackError(
            f"One side has {len(expected)} cases, and {dump.path} has {len(dump.outputs)}. Dump the same cases."
        )
    return dict(zip(expected, dump.outputs.values(), strict=True))


def _as(expected: Tensors, given: Tensors, path: Path) -> Tensors:
    """An app's arrays, under the reference's names. Apps dump flat buffers, and in their language's widths."""
    result = arrays.match(given, list(expected), str(path))
    for name, array in result.items():
        wanted = expected[name]
        if array.size == wanted.size and (array.ndim == 1 or array.squeeze().shape == wanted.squeeze().shape):
            array = array.reshape(wanted.shape)
        result[name] = array.astype(wanted.dtype) if array.dtype.kind == wanted.dtype.kind else array
    return result


def _worst(comparison: Comparison) -> str | None:
    failed = comparison.status == "failed" and comparison.cases
    return max(comparison.cases, key=comparison.cases.__getitem__) if failed else None
