"""The exchange format: a job folder goes to a device, and a result folder comes back. See docs/exchange.md."""

import hashlib
import math
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import ConfigDict, Field, ValidationError

from mobilepack.core.errors import MobilepackError, NotRun, RuntimeFailed
from mobilepack.core.files import sha256
from mobilepack.core.process import tail
from mobilepack.core.recipe import ImageRecipe
from mobilepack.core.results import Timings
from mobilepack.core.signature import Array, Tensors
from mobilepack.core.value import Value

EXCHANGE_VERSION = 1
WHOLE_PHOTO = " (whole photo)"
Dtype = Literal["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]


class TensorFile(Value):
    """Raw, little-endian and row-major, in a file named relative to its folder."""

    name: str
    dtype: Dtype
    shape: tuple[Annotated[int, Field(ge=0)], ...]
    file: str
    sha256: str


class ModelFile(Value):
    file: str
    sha256: str


class JobCase(Value):
    name: str
    inputs: tuple[TensorFile, ...]
    photo: bool | None = None
    """The one input is a whole upright photo, which the harness first fits by the job's `image`."""


class Job(Value):
    exchange: int = EXCHANGE_VERSION
    id: str
    """New for each job, and echoed in its result, so that a stale result is never judged."""
    format: str
    runtime_version: str
    model: ModelFile
    outputs: tuple[str, ...]
    threads: int = 1
    repeats: int = 0
    """Extra runs of the first case, for the median and the p90."""
    library: str | None = None
    """A runtime library to use in place of the stock one."""
    image: ImageRecipe | None = None
    cases: tuple[JobCase, ...] = ()


class ResultCase(Value):
    name: str
    outputs: tuple[TensorFile, ...]


class Result(Value):
    model_config = ConfigDict(extra="ignore")

    exchange: int
    id: str
    status: Literal["ok", "error"]
    error: str | None = None
    model_sha256: str | None = None
    """Of the file that the device loaded, as the device computed it."""
    runtime_version: str | None = None
    device: dict[str, str] = {}
    timings_ms: Timings | None = None
    peak_memory_bytes: int | None = None
    cases: tuple[ResultCase, ...] = ()


@dataclass(frozen=True)
class Photos:
    """Whole photos by case name, for a phone's harness to fit by `recipe` as an app would."""

    recipe: ImageRecipe
    cases: Mapping[str, Tensors]


def write_job(
    folder: Path,
    model: Path,
    format: str,
    runtime_version: str,
    cases: Mapping[str, Tensors],
    outputs: Sequence[str],
    repeats: int = 0,
    library: Path | None = None,
    photos: Photos | None = None,
) -> Job:
    """Fill `folder`. The model is linked, not copied; `cases` are in the file's types. `photos` follow them."""
    (folder / "inputs").mkdir(parents=True)
    (folder / model.name).symlink_to(model.resolve())
    written = []
    whole = {name + WHOLE_PHOTO: inputs for name, inputs in photos.cases.items()} if photos else {}
    for number, (name, inputs) in enumerate({**cases, **whole}.items()):
        files = (
            _write_tensor(folder, f"inputs/{number}_{index}.bin", *tensor)
            for index, tensor in enumerate(inputs.items())
        )
        written.append(JobCase(name=name, inputs=tuple(files), photo=name in whole or None))
    job = Job(
        id=uuid.uuid4().hex,
        format=format,
        runtime_version=runtime_version,
        model=ModelFile(file=model.name, sha256=sha256(model)),
        outputs=tuple(outputs),
        repeats=repeats,
        library=str(library.resolve()) if library else None,
        image=photos.recipe if photos else None,
        cases=tuple(written),
    )
    (folder / "job.json").write_text(job.model_dump_json(indent=1, exclude_none=True), encoding="utf-8")
    return job


def read_job(folder: Path) -> Job:
    return Job.model_validate_json((folder / "job.json").read_bytes())


def read_result(folder: Path, job: Job | None = None) -> Result:
    try:
        result = Result.model_validate_json((folder / "result.json").read_bytes())
    except (OSError, ValidationError) as error:
        raise NotRun(f"There is no readable result.json in {folder}. Run the job again.\n{error}") from None
    if result.exchange != EXCHANGE_VERSION:
        raise NotRun(
            f"The result is in exchange format {result.exchange}, and this mobilepack reads {EXCHANGE_VERSION}. "
            "Use the harness that came with this mobilepack."
        )
    if job and result.id != job.id:
        raise NotRun("The result is stale: it answers an earlier job, so the harness did not run. Try again.")
    return result


def runtime_error(message: str) -> MobilepackError:
    """What a harness's `error` means. A runner that cannot judge the model says NotImplementedError."""
    if message.startswith("NotImplementedError: "):
        return NotRun(message.partition(": ")[2])
    return RuntimeFailed(f"The runtime refused the model or its input:\n{tail(message)}")


def read_outputs(folder: Path, result: Result) -> dict[str, Tensors]:
    """The raw outputs of each case, with their hashes checked."""
    return {
        case.name: {tensor.name: _read_tensor(folder, tensor) for tensor in case.outputs}
        for case in result.cases
    }


def _write_tensor(folder: Path, file: str, name: str, array: Array) -> TensorFile:
    array.tofile(folder / file)
    fields = {"name": name, "dtype": array.dtype.name, "shape": array.shape, "file": file}
    return TensorFile.model_validate({**fields, "sha256": sha256(folder / file)})


def _read_tensor(folder: Path, tensor: TensorFile) -> Array:
    path = (folder / tensor.file).resolve()
    if not path.is_relative_to(folder.resolve()) or not path.is_file():
        raise MobilepackError(
            f"The file of output '{tensor.name}' is not in {folder}. Copy the whole result."
        )
    data = path.read_bytes()
    size = math.prod(tensor.shape) * np.dtype(tensor.dtype).itemsize
    if len(data) != size or hashlib.sha256(data).hexdigest() != tensor.sha256:
        raise NotRun(f"Output '{tensor.name}' ({tensor.file}) was damaged in transfer. Run the job again.")
    return np.frombuffer(data, tensor.dtype).reshape(tensor.shape)
