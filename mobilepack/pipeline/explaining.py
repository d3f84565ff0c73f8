"""Where and why outputs diverge: the first layer, and the usual causes."""

import contextlib
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from mobilepack import formats
from mobilepack.bundle.folder import Bundle
from mobilepack.core import progress
from mobilepack.core.errors import MobilepackError
from mobilepack.core.model import Case
from mobilepack.core.protocols import Device
from mobilepack.core.results import Check, LayerError
from mobilepack.core.signature import Tensors
from mobilepack.parity import causes
from mobilepack.parity.error import relative_error
from mobilepack.pipeline import checking
from mobilepack.pipeline.running import Artifact, Run


def layer_outputs(
    artifact: Artifact, layers: Mapping[str, str], device: Device, inputs: Tensors, probe: Path | None = None
) -> Tensors:
    """Each module's output on a device, from a tapped copy of the file or from a `probe` made at build time."""
    prober = formats.prober(artifact.format.name)
    with tempfile.TemporaryDirectory(prefix="mobilepack-") as temporary:
        kept = list(layers.values()) if probe else []
        if prober and not probe:
            probe = Path(temporary, artifact.path.name)
            kept = prober.tap(artifact.path, list(layers.values()), probe)
        if not probe or not kept:
            return {}
        outputs = replace(artifact, path=probe).run(device, {"probe": inputs}, outputs=kept).outputs["probe"]
    return {module: outputs[tensor] for module, tensor in layers.items() if tensor in outputs}


def with_layers(check: Check, expected: Tensors, actual: Tensors, tolerance: float) -> Check:
    """A tensor that the converter has laid out anew no longer matches its module, and is left out."""
    layers = [
        LayerError(module=module, error=relative_error(array, actual[module]))
        for module, array in expected.items()
        if module in actual and actual[module].shape == array.shape and actual[module].dtype == array.dtype
    ]
    first = causes.first_diverging(layers, tolerance) if check.status == "failed" else None
    return check.model_copy(update={"layers": tuple(layers), "first_diverging_layer": first})


def on_device(
    check: Check,
    bundle: Bundle,
    cases: Sequence[Case],
    device: Device,
    host: Run | None,
    run: Run | None,
    tolerance: float,
) -> Check:
    """A failed check, with the causes that fit and the first layer at which the device leaves the host."""
    if not run or not run.same_file:
        return check
    progress.report(f"Looking for the cause on {device.name}")
    record, case = bundle.record, checking.worst_case(check, cases)
    expected = host.outputs[case.name] if host else case.outputs
    found = usual_causes(bundle, case, expected, run.outputs[case.name])
    check = check.model_copy(update={"causes": tuple(found)})
    artifact, probe = Artifact.of(bundle), bundle.path / record.probe_file if record.probe_file else None
    with contextlib.suppress(MobilepackError):
        ours, theirs = (
            layer_outputs(artifact, record.layers, place, case.inputs, probe)
            for place in (artifact.host, device)
        )
        check = with_layers(check, ours, theirs, tolerance)
    return check


def usual_causes(bundle: Bundle, case: Case, expected: Tensors, actual: Tensors) -> list[str]:
    artifact = Artifact.of(bundle)
    try:
        with artifact.session() as session:
            others = other_resizes(bundle, case)
            return causes.find_causes(
                case.inputs, expected, actual, lambda inputs: artifact.call(session, inputs), others
            )
    except MobilepackError:
        return causes.find_causes(case.inputs, expected, actual)


def other_resizes(bundle: Bundle, case: Case) -> dict[str, Tensors]:
    file = next((info.photo for info in bundle.record.cases if info.name == case.name), None)
    if not file or not bundle.record.image:
        return {}
    from mobilepack.source import photos

    photo = photos.decode(bundle.path / file)
    return causes.other_resizes(
        next(iter(case.inputs)), lambda recipe: photos.fit(photo, recipe), bundle.record.image
    )
