"""Running the optimizer's samples through the float model, once for all the formats of a build."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch

from mobilepack.capture.routes import Captures
from mobilepack.core import progress
from mobilepack.core.errors import ConversionFailed, MobilepackError, summarize
from mobilepack.core.model import Captured
from mobilepack.core.protocols import Abilities
from mobilepack.core.signature import Tensors
from mobilepack.formats.planned import plannable
from mobilepack.optimize.guard import Guard, Score
from mobilepack.optimize.network import Network
from mobilepack.optimize.samples import FEWEST, Split
from mobilepack.optimize.study import Study
from mobilepack.pipeline.preparing import Prepared
from mobilepack.source.subject import Reference


@dataclass(frozen=True)
class Studied:
    captured: Captured
    network: Network
    guard: Guard | None = None
    """None with too few real samples."""
    study: Study | None = None
    """None also where no format has a use for integers."""


class Studies:
    def __init__(self, prepared: Prepared, captures: Captures, wanted: Sequence[Abilities]) -> None:
        self._prepared, self._captures, self._wanted = prepared, captures, wanted
        self._made: dict[str, Studied] = {}

    def uses_integers(self, abilities: Abilities) -> bool:
        for_size = self._prepared.options.optimize == "size"
        return for_size or abilities.integer_activations or abilities.dynamic_ranges

    def get(self, captured: Captured | None = None) -> Studied:
        """Of a format's own capture, if that is a graph; otherwise of the exported model."""
        try:
            captured = captured if captured and captured.program else self._captures.get("export")
        except ConversionFailed as error:
            raise MobilepackError(
                f"--optimize works on a torch.export graph, which this model does not give. {error}\n"
                "Pass the PyTorch module or a .pt2 file, or leave out --optimize: a float build works."
            ) from None
        if captured.route not in self._made:
            with repeatable():
                self._made[captured.route] = self._make(captured)
        return self._made[captured.route]

    def _make(self, captured: Captured) -> Studied:
        prepared = self._prepared
        options, samples = prepared.options, prepared.interface.samples
        assert captured.program and options.optimize and prepared.subject.flat is not None
        network = Network(plannable(captured.program))
        if len(samples) < FEWEST or samples.origin != "sample" or not options.max_drop:
            return Studied(captured, network)
        score = _score(prepared)
        split = Split(samples, captured.signature, score is not None, options.seed, network.weight_count)
        progress.report("Running the float model on the samples")
        classes = len(prepared.labels) if prepared.labels else None
        reference = Reference(prepared.subject.flat)  # type: ignore[arg-type]
        if prepared.truth:
            _check_truth(prepared, reference, split.held_out[:: len(split.held_out) // 100 + 1])
        guard = Guard(reference, captured.signature, split, classes, score)
        wanted = list(filter(self.uses_integers, self._wanted))
        study = Study(network, split, guard.probe, options.optimize, wanted) if wanted else None
        return Studied(captured, network, guard, study)


def _score(prepared: Prepared) -> Score | None:
    signature, metric, truth = prepared.subject.signature, prepared.metric, prepared.truth

    def by_metric(index: int, outputs: Tensors) -> float:
        assert metric
        try:
            return float(metric(signature.output_tree.unflatten(outputs), index))
        except Exception as error:
            traceback.print_exc()
            raise MobilepackError(
                f"--metric failed on '{prepared.interface.samples.names[index]}': {summarize(error)}\n"
                "It is called as metric(outputs, index), with NumPy arrays, and returns a score from 0 to 1."
            ) from None

    def by_label(index: int, outputs: Tensors) -> float:
        assert truth
        return float(_class(prepared, outputs) == truth[index])

    return by_metric if metric else by_label if truth else None


def _class(prepared: Prepared, outputs: Tensors) -> int:
    answer = outputs[prepared.subject.signature.outputs[0].name]
    return int(answer.argmax() if answer.dtype.kind == "f" else answer.flat[0])


def _check_truth(prepared: Prepared, reference: Reference, indices: Sequence[int]) -> None:
    """Labels that the float model gets wrong would let a wrecked file lose nothing."""
    assert prepared.truth
    samples = prepared.interface.samples
    given = np.array([prepared.truth[index] for index in indices])
    found = np.array([_class(prepared, reference(samples[index])) for index in indices])
    right, chance = np.mean(given == found), np.mean(given[:, None] == found)
    if right < min(chance + 0.2 * (1 - chance), 0.9):
        first = int((given != found).argmax())
        raise MobilepackError(
            f"The float model agrees with --sample-labels on {right:.0%} of {len(indices)} samples, which is "
            f"little better than chance. For '{samples.names[indices[first]]}' the file has class {given[first]}, "
            f"and the model {found[first]}. Number the classes from 0 in the model's order, or leave the file out."
        )


@contextmanager
def repeatable() -> Iterator[None]:
    """Sums depend on how threads split them, and denormal gradients take a hundred times longer."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
