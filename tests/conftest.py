import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests themselves run side by side

ROOT = Path(__file__).parents[1]
DIGITS = ROOT / "examples" / "digits"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI every tool is installed, so a skip there means that something did not run."""
    report = yield
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"Skipped in CI: {report.longrepr}"
    return report


@dataclass
class Finished:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """The command line, in this process."""
    from mobilepack.cli.main import main

    def run(*words):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([str(word) for word in words])
        return Finished(ended.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def warm():
    """Builds fork from this process, so what is imported and cached here, they need not make again."""
    import torch

    import mobilepack.formats.onnx.export
    import mobilepack.pipeline.packaging  # noqa: F401

    torch.onnx.export(torch.nn.Linear(2, 2).eval(), (torch.ones(1, 2),), verbose=False)


@pytest.fixture(scope="session")
def _digits(tmp_path_factory, warm):
    import mobilepack

    out = tmp_path_factory.mktemp("digits") / "bundle"
    return mobilepack.build(platform="android", config=DIGITS / "mobilepack.toml", out=out).path


@pytest.fixture
def digits_bundle(_digits, tmp_path):
    """A copy of the embedded example's Android bundle."""
    return Path(shutil.copytree(_digits, tmp_path / "digits"))
