"""The first half of a build: the model, its samples and its reference answers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mobilepack.core import progress
from mobilepack.core.errors import MobilepackError
from mobilepack.core.model import Subject
from mobilepack.source import code, labels, models, samples, subject, zoo
from mobilepack.source.config import Options
from mobilepack.source.declared import parse
from mobilepack.source.interface import Interface
from mobilepack.source.loaded import Loaded
from mobilepack.source.parameters import Parameters


@dataclass(frozen=True)
class Prepared:
    options: Options
    subject: Subject
    interface: Interface
    labels: list[str] | None
    tokenizer_json: str | None
    truth: list[int] | None
    """The right class of each sample, from `--sample-labels`."""
    metric: Callable[..., float] | None
    weight_bytes: int
    notes: tuple[str, ...]


def prepare(options: Options, max_bytes: int) -> Prepared:
    declared = [parse(text) for text in options.input]
    own_labels = labels.read_labels(options.labels) if isinstance(options.labels, Path) else options.labels
    progress.report("Loading the model")
    loaded = models.load(options.model, options.weights, options.trust_pickle)
    weight_bytes = _weight_bytes(loaded)
    if weight_bytes > max_bytes:
        raise too_large(weight_bytes, max_bytes)
    if options.tokenizer:
        loaded = zoo.with_tokenizer(loaded, options.tokenizer)
    loaded = replace(loaded, image=options.image or loaded.image)

    progress.report("Running the model on the samples")
    if loaded.onnx:
        from mobilepack.source.onnx_file import OnnxFile

        file = OnnxFile(loaded.onnx)
        interface = samples.gather(file.described(loaded), file.parameters, options.samples, declared)
        ready = file.subject(interface, options.tolerance)
    else:
        assert loaded.module is not None
        interface = samples.gather(loaded, Parameters.of(loaded.module), options.samples, declared)
        ready = subject.prepare(loaded.module, interface, options.tolerance)
        subject.refuse_if_used(ready, loaded.untrained)

    names = [labels.one_line(name) for name in own_labels] if own_labels else loaded.labels
    try:
        labels.check_labels(names or [], ready.signature, _highest_class(ready))
    except MobilepackError:
        if own_labels:
            raise
        names = None  # the zoo's labels, for a model whose head the user has changed
    notes = list(loaded.notes)
    if all(case.origin == "made up" for case in ready.cases):
        notes.append("The cases are all made up. Pass --samples to check the model on real inputs.")
    return Prepared(
        options,
        ready,
        interface,
        names,
        loaded.tokenizer_json if interface.text else None,
        labels.read_truth(options.sample_labels, interface.samples.names, names)
        if options.sample_labels
        else None,
        _metric(options.metric),
        weight_bytes,
        tuple(notes),
    )


def too_large(weight_bytes: int, max_bytes: int) -> MobilepackError:
    return MobilepackError(
        f"The weights are {weight_bytes / 1e9:.2f} GB, past the format's limit of {max_bytes / 1e9:.2f} GB. "
        "Split the model into parts, or use a smaller one."
    )


def _weight_bytes(loaded: Loaded) -> int:
    if loaded.module is None:
        return loaded.onnx.stat().st_size if loaded.onnx else 0
    return sum(
        tensor.nbytes
        for tensor in (*loaded.module.parameters(), *loaded.module.buffers())
        if not tensor.is_sparse
    )


def _highest_class(ready: Subject) -> int | None:
    arrays = [
        array
        for case in ready.cases
        for array in case.outputs.values()
        if array.dtype.kind in "iu" and array.size
    ]
    return max((int(array.max()) for array in arrays), default=None)


def _metric(metric: Any) -> Callable[..., float] | None:
    function: Callable[..., float] | None = code.resolve(metric) if isinstance(metric, str) else metric
    if function is not None and not callable(function):
        raise MobilepackError(f"--metric {metric} is not a function. Name one, as in score.py:accuracy.")
    return function
