"""What a build's child process does: load the model once, capture it once, and package each format."""

import contextlib
import gc
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from mobilepack.bundle.folder import open_bundle
from mobilepack.core import progress
from mobilepack.core.errors import ConversionFailed, MobilepackError
from mobilepack.core.isolation import isolated_each
from mobilepack.core.record import Record
from mobilepack.pipeline.targets import Target, tool_versions
from mobilepack.source.config import Options, model_name

Staged = Record | MobilepackError | None
"""A staged bundle's record, or why there is none; None if the bundle in place is up to date."""

# These do not change what is written, or are counted by their contents and not by their paths.
_NOT_SETTINGS = {
    "model",
    "samples",
    "weights",
    "labels",
    "sample_labels",
    "metric",
    "out",
    "format",
    "timeout",
    "force",
}


def stage_all(options: Options, targets: Sequence[Target], log: Path) -> list[Staged]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    # Importing frameworks and tracing make millions of objects and little garbage; collecting it is a tenth of a build.
    gc.set_threshold(200_000, 20, 100)
    from mobilepack.pipeline.preparing import prepare
    from mobilepack.source.fingerprint import fingerprint

    prepared = prepare(options, max(target.format.max_bytes for target in targets))
    interface = prepared.interface
    settings = (
        options.model_dump_json(exclude=_NOT_SETTINGS),
        model_name(options),
        *(prepared.labels, prepared.truth, prepared.tokenizer_json, interface.image, interface.text),
        tool_versions(),
    )
    digest = fingerprint(prepared.subject, repr(settings), interface.samples if options.optimize else ())
    keys = {target: f"{target.format.name}-{target.version}-{digest}" for target in targets}
    reusable = not options.force and not options.metric  # a metric may read anything
    due = [
        target for target in targets if not (reusable and _is_current(target.stage.destination, keys[target]))
    ]
    if not due:
        return [None] * len(targets)

    from mobilepack.capture.routes import Captures
    from mobilepack.pipeline.packaging import package

    captures, studies = Captures(prepared.subject), None
    able = [target.format.abilities for target in due if target.format.abilities]
    if options.optimize:
        from mobilepack.pipeline.studying import Studies

        studies = Studies(prepared, captures, able)
    works = [partial(package, prepared, captures, studies, target, keys[target], log) for target in due]
    results: Sequence[Staged]
    if len(works) == 1 == len(targets):
        results = [works[0]()]
    else:
        for route in dict.fromkeys(target.format.routes[0] for target in due):
            progress.report(f"Capturing the model ({route})")
            with contextlib.suppress(ConversionFailed):
                captures.get(route)
        if studies and able:
            with contextlib.suppress(MobilepackError):
                studies.get()
        # The optimizer times files, and a large model would be in memory once for each format.
        at_once = 1 if options.optimize or prepared.weight_bytes > 1 << 29 else min(os.cpu_count() or 1, 4)
        results = isolated_each(works, log, options.timeout, at_once)
    staged = dict(zip(due, results, strict=True))
    return [staged.get(target) for target in targets]


def _is_current(destination: Path, key: str) -> bool:
    try:
        bundle = open_bundle(destination, whole=True)
    except MobilepackError:
        return False
    return bundle.record.build_key == key and bundle.record.checks[0].status == "passed"
