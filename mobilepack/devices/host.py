"""This machine as a device: the job runs in the format's pinned environment."""

from dataclasses import dataclass
from pathlib import Path

from mobilepack import formats
from mobilepack.core.errors import RuntimeFailed
from mobilepack.core.process import run_tool
from mobilepack.core.results import Place
from mobilepack.runtimes.environments import python_for
from mobilepack.runtimes.exchange import read_job
from mobilepack.runtimes.session import worker_command, worker_environment


@dataclass(frozen=True)
class Host:
    place: Place = "host"
    name: str = "host"

    def run(self, job: Path, result: Path) -> None:
        spec = read_job(job)
        python = python_for(formats.get(spec.format).pin(spec.runtime_version))
        runner = formats.runner_path(spec.format, custom_library=spec.library is not None)
        run_tool(
            [*worker_command(python, runner), job, result],
            failure="The runtime crashed",
            error=RuntimeFailed,
            env=worker_environment(python),
        )
