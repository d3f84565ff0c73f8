"""A model file, run: on any device through the exchange format, or on the host call by call."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mobilepack import formats
from mobilepack.bundle.folder import Bundle
from mobilepack.core.errors import NotRun
from mobilepack.core.protocols import Device, Format
from mobilepack.core.signature import Signature, Tensors
from mobilepack.devices.host import Host
from mobilepack.runtimes import exchange
from mobilepack.runtimes.environments import python_for
from mobilepack.runtimes.session import Session


@dataclass(frozen=True)
class Run:
    result: exchange.Result
    outputs: dict[str, Tensors]
    """By case, in the model's own types."""
    same_file: bool
    """Whether the device loaded the very bytes that were sent."""
    from_photos: dict[str, Tensors] = field(default_factory=dict)
    """The outputs of the cases that were also sent as whole photos."""


@dataclass(frozen=True)
class Artifact:
    """A model file, with all that it takes to run it."""

    format: Format
    version: str
    path: Path
    signature: Signature

    @classmethod
    def of(cls, bundle: Bundle) -> "Artifact":
        record = bundle.record
        return cls(formats.get(record.format), record.runtime_version, bundle.model_path, record.signature)

    @property
    def host(self) -> Host:
        return Host(self.format.host_place)

    @property
    def output_names(self) -> list[str]:
        return [spec.name for spec in self.signature.outputs]

    def session(self, threads: int = 1) -> Session:
        """Takes and gives the file's own types. `call` converts them."""
        python = python_for(self.format.pin(self.version))
        runner = formats.runner_path(self.format.name)
        return Session(python, runner, self.path, self.output_names, self.version, threads)

    def call(self, session: Session, inputs: Tensors) -> Tensors:
        return self.signature.from_file(session(self.signature.to_file(inputs)))

    def run(
        self,
        device: Device,
        cases: Mapping[str, Tensors],
        repeats: int = 0,
        library: Path | None = None,
        outputs: Sequence[str] | None = None,
        photos: exchange.Photos | None = None,
    ) -> Run:
        """Raises RuntimeFailed if the runtime refuses the file, and NotRun if the device cannot be used."""
        with tempfile.TemporaryDirectory(prefix="mobilepack-") as temporary:
            job_folder, result_folder = Path(temporary, "job"), Path(temporary, "result")
            result_folder.mkdir()
            inputs = {name: self.signature.to_file(tensors) for name, tensors in cases.items()}
            job = exchange.write_job(
                job_folder,
                self.path,
                self.format.name,
                self.version,
                inputs,
                outputs or self.output_names,
                repeats,
                library,
                photos,
            )
            device.run(job_folder, result_folder)
            result = exchange.read_result(result_folder, job)
            if result.status != "ok":
                raise exchange.runtime_error(result.error or "it gave no reason")
            raw = exchange.read_outputs(result_folder, result)
        if set(raw) != {case.name for case in job.cases}:
            raise NotRun(f"{device.name} answered {len(raw)} of {len(job.cases)} cases. Run it again.")
        restored = {name: self.signature.from_file(tensors) for name, tensors in raw.items()}
        whole = {name: restored.pop(name + exchange.WHOLE_PHOTO) for name in photos.cases} if photos else {}
        return Run(result, restored, result.model_sha256 == job.model.sha256, whole)
