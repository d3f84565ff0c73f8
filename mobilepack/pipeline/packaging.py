"""The second half of a build: one format's bundle, written into its staging folder."""

import shutil
import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from mobilepack import formats, glue
from mobilepack.bundle import writing
from mobilepack.bundle.folder import CASES_DIR, LABELS_FILE, TOKENIZER_FILE
from mobilepack.capture.diagnose import diagnose
from mobilepack.capture.routes import Captures
from mobilepack.core import progress
from mobilepack.core.errors import ConversionFailed, MobilepackError
from mobilepack.core.files import deflated_bytes, total_bytes
from mobilepack.core.record import Record
from mobilepack.core.results import Check
from mobilepack.pipeline import checking, explaining
from mobilepack.pipeline.converting import Attempt, Workbench
from mobilepack.pipeline.preparing import Prepared, too_large
from mobilepack.pipeline.targets import Target, tool_versions
from mobilepack.report import bundle as report
from mobilepack.source import layers
from mobilepack.source.config import model_name

if TYPE_CHECKING:
    from mobilepack.pipeline.studying import Studies

_LAYERS_UP_TO_BYTES = 128 << 20  # beyond this, a second run of the model is made only to explain a mismatch


def package(
    prepared: Prepared, captures: Captures, studies: "Studies | None", target: Target, key: str, log: Path
) -> Record:
    """The record of the staged bundle, whatever its check found. Raises if no file could be written."""
    options, format, folder = prepared.options, target.format, target.stage.folder
    if prepared.weight_bytes > format.max_bytes:
        raise too_large(prepared.weight_bytes, format.max_bytes)
    bench = Workbench(
        prepared.subject, format, options.platform, target.version, target.stage.scratch, options.extras
    )
    try:
        attempt = bench.convert(captures, folder)
    except ConversionFailed as error:
        raise ConversionFailed(_diagnosis(bench, error, log)) from None
    optimization = None
    if studies and attempt.check.status == "passed":
        from mobilepack.pipeline.optimizing import optimize

        attempt, optimization = optimize(prepared, studies, bench, attempt)

    progress.report(f"Finishing the {format.name} bundle")
    written = attempt.written
    path = written.artifact.path
    with ThreadPoolExecutor(1) as pool:
        download_bytes = pool.submit(deflated_bytes, path)
        check, taps, probe = _with_layers(prepared, bench, attempt)
        writing.write_text(
            folder, format.manifest_file, formats.manifests(format.name).read(path, target.version)
        )
        dropped = [f"Left out {name}: the answers were wrong with it." for name in written.dropped]
        warning = [format.warnings[options.platform]] if options.platform in format.warnings else []
        record = Record(
            name=model_name(options),
            platform=options.platform,
            format=format.name,
            runtime=format.runtime,
            runtime_version=target.version,
            model_file=path.name,
            manifest_file=format.manifest_file,
            signature=written.exported.signature,
            route=written.captured.route,
            tolerance=attempt.tolerance,
            image=prepared.interface.image,
            text=prepared.interface.text,
            labels_file=LABELS_FILE if prepared.labels else None,
            cases=writing.write_cases(folder, prepared.subject.cases, prepared.interface.photos),
            layers=taps,
            probe_file=probe,
            checks=(check,),
            optimization=optimization,
            notes=(*prepared.notes, *written.captured.notes, *written.exported.notes, *dropped, *warning),
            model_bytes=total_bytes(path),
            download_bytes=download_bytes.result(),
            tools=tool_versions(),
            build_key=key,
        )
    if prepared.labels:
        writing.write_text(folder, LABELS_FILE, "".join(f"{label}\n" for label in prepared.labels))
    if prepared.tokenizer_json:
        writing.write_text(folder, TOKENIZER_FILE, prepared.tokenizer_json)
    glue.write(record, folder, prepared.labels)
    report.write(record, folder, options.report_photos)
    return writing.seal(folder, record)


def _diagnosis(bench: Workbench, error: ConversionFailed, log: Path) -> str:
    lines = [
        f"The model does not convert to {bench.format.name} for {bench.format.runtime} {bench.version}.",
        str(error),
    ]
    if bench.subject.flat is not None:
        others = [
            format.name
            for format in formats.every()
            if format != bench.format
            and bench.platform in format.versions
            and not formats.install_hint(format)
        ]
        folder = log.with_suffix("") / bench.format.name
        folder.mkdir(parents=True, exist_ok=True)
        with progress.held("Looking for the smallest part that fails"):
            found = diagnose(
                bench.subject,
                bench.failure,
                bench.format.name,
                others,
                folder,
                failure=str(error),
                platform=bench.platform,
            )
        lines.append(found)
    return "\n".join([*lines, f"Log: {log}"])


def _with_layers(
    prepared: Prepared, bench: Workbench, attempt: Attempt
) -> tuple[Check, dict[str, str], str | None]:
    """The check with each layer's error, the tensors that were tapped, and the probe file if one is kept."""
    check, written, subject = attempt.check, attempt.written, prepared.subject
    taps, probe, kept = written.exported.layers, None, None
    asked = check.status == "failed" or prepared.options.layers
    cheap = taps and prepared.weight_bytes <= _LAYERS_UP_TO_BYTES
    if (
        subject.flat is None
        or not attempt.run
        or not (asked or cheap)
        or (written.captured.plan and not taps)
    ):
        return check, taps, None
    inputs = checking.worst_case(check, subject.cases).inputs
    try:
        if not taps:
            tapped, taps = layers.tapped(subject)
            captured = Captures(tapped).get(written.captured.route)
            probe = (
                replace(bench, subject=tapped, extras=False)
                .write(captured, bench.scratch / "probe")
                .artifact.path
            )
        actual = explaining.layer_outputs(written.artifact, taps, written.artifact.host, inputs, probe)
        expected = layers.eager_layers(subject, inputs, actual.__contains__)
    except (MobilepackError, RuntimeError):  # an explanation that cannot be had must not hide the verdict
        traceback.print_exc()
        return check, written.exported.layers, None
    if probe and prepared.options.layers:
        kept = f"{CASES_DIR}/layers{probe.suffix}"
        (written.artifact.path.parent / CASES_DIR).mkdir(exist_ok=True)
        shutil.move(probe, written.artifact.path.parent / kept)
    return (
        explaining.with_layers(check, expected, actual, attempt.tolerance),
        taps if kept or not probe else {},
        kept,
    )
