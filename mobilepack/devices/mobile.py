"""What running a job on Android and on iOS have in common."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock

from mobilepack import formats
from mobilepack.core.errors import NotRun
from mobilepack.core.files import cache_dir
from mobilepack.runtimes.exchange import Job, ModelFile

RUN_SECONDS = 1800
"""The longest that one job may take."""


def choose(kind: str, identifier: str | None, found: Mapping[str, str], none: str) -> list[str]:
    """The identifiers that `--device KIND[:IDENTIFIER]` means, among `found`, which describes each."""
    if identifier and identifier in found:
        return [identifier]
    if not found:
        raise NotRun(none)
    choices = "".join(f"\n  --device {kind}:{key}  ({description})" for key, description in found.items())
    if identifier not in (None, "all"):
        raise NotRun(f"There is no {kind} device '{identifier}'. Use one of:{choices}")
    if identifier is None and len(found) > 1:
        raise NotRun(f"Several {kind} devices are attached. Use --device {kind}:all, or name some:{choices}")
    return list(found)


def runtime_for(job: Job, platform: str) -> Any:
    """The job's AndroidRuntime or IosRuntime."""
    describe = getattr(formats.part(job.format, "glue"), platform, None)
    if describe is None:
        raise NotRun(f"The {platform} harness cannot run a '{job.format}' bundle. Try --device arm64.")
    return describe(job.runtime_version)


def exclusive(identifier: str) -> FileLock:
    """One job at a time on a device: a second would spoil the timings, and remove the first one's files."""
    return FileLock(cache_dir("devices") / f"{hashlib.sha256(identifier.encode()).hexdigest()[:16]}.lock")


def kept_model(job: Job) -> str:
    """Where a device keeps the model between jobs, relative to the harness's folder."""
    return f"models/{job.model.sha256}{Path(job.model.file).suffix}"


def write_job_file(job: Job, folder: Path) -> Path:
    """The job as a device gets it, in `work/job` of the harness's folder: it points to the kept model."""
    model = ModelFile(file=f"../../{kept_model(job)}", sha256=job.model.sha256)
    file = folder / "job.json"
    file.write_text(
        job.model_copy(update={"model": model}).model_dump_json(exclude_none=True), encoding="utf-8"
    )
    return file
