"""A bundle appears whole or not at all, and a rebuild never misses a change."""

import errno
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import mobilepack
from mobilepack.bundle.staging import staged
from mobilepack.core.files import sha256
from mobilepack.core.isolation import isolated, isolated_each
from tests.conftest import DIGITS
from tests.nets import Small, images

pytestmark = pytest.mark.usefixtures("warm")


def rebuild(out, **options):
    return mobilepack.build(
        platform="android", config=DIGITS / "mobilepack.toml", out=out, force=True, **options
    )


def abort(_):
    print("a line of chatter\n" * 5000, flush=True)
    os.abort()


def fill_disk(request):
    request.model_path.write_bytes(b"half a file")
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize(
    ("converter", "words"),
    [
        (abort, "SIGABRT"),
        (lambda _: os.kill(os.getpid(), signal.SIGKILL), "SIGKILL"),
        (fill_disk, "No space left"),
    ],
)
def test_a_converter_that_dies_leaves_the_previous_bundle(digits_bundle, monkeypatch, converter, words):
    monkeypatch.setattr("mobilepack.formats.onnx.export.export", converter)
    before = sha256(digits_bundle)
    with pytest.raises(mobilepack.MobilepackError, match=words) as caught:
        rebuild(digits_bundle)
    assert len(str(caught.value).splitlines()) < 12 and "old bundle" in str(caught.value)
    assert sha256(digits_bundle) == before and not list(digits_bundle.parent.glob("*.partial"))


def test_a_hang_becomes_a_message(tmp_path):
    with pytest.raises(mobilepack.MobilepackError, match=r"without progress.*Log: "):
        isolated(lambda: time.sleep(600), tmp_path / "log", timeout=0.3)


def test_one_childs_crash_leaves_the_others(tmp_path):
    first, second = isolated_each([lambda: abort(None), lambda: 7], tmp_path / "log", 60, at_once=2)
    assert "SIGABRT" in str(first) and second == 7
    assert (tmp_path / "log").read_text().count("chatter") == 5000


def test_a_child_can_use_threads_after_its_parent_has(tmp_path):
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        total = float(torch.ones(4_000_000).exp().sum())
        assert isolated(
            lambda: float(torch.ones(4_000_000).exp().sum()), tmp_path / "log", 60
        ) == pytest.approx(total)
    finally:
        torch.set_num_threads(threads)


def test_a_rebuild_keeps_the_users_files_and_clears_a_killed_build(digits_bundle):
    (digits_bundle / "app" / "mine").mkdir()
    for name in ("notes.txt", "app/mine/Main.kt"):
        (digits_bundle / name).write_text("mine")
    (digits_bundle.parent / ".digits.partial" / "bundle").mkdir(parents=True)
    rebuild(digits_bundle, extras=True)
    assert [(digits_bundle / name).read_text() for name in ("notes.txt", "app/mine/Main.kt")] == ["mine"] * 2
    assert (digits_bundle / "extras" / "plain.onnx").exists() and not (
        digits_bundle.parent / ".digits.partial"
    ).exists()
    assert mobilepack.verify(digits_bundle).status == "passed"


def test_a_folder_of_other_files_is_refused(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(mobilepack.MobilepackError, match=r"thesis\.txt"):
        rebuild(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.txt"]


def test_builds_for_one_folder_take_turns(tmp_path):
    def write(number):
        with staged(tmp_path / "out") as stage:
            for name in ("a", "b"):
                (stage.folder / name).write_text(str(number))
                time.sleep(0.01)
            (stage.folder / "bundle.json").write_text('{"format_version": 1, "files": {"a": "", "b": ""}}')
            stage.publish()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    assert (tmp_path / "out" / "a").read_text() == (tmp_path / "out" / "b").read_text()


def test_an_unchanged_rebuild_does_nothing_and_no_change_is_missed(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = "import torch\nclass Net(torch.nn.Linear):\n    def __init__(self): super().__init__(4, 3)\n"
    (tmp_path / "net.py").write_text(
        source + "    def forward(self, x): return super().forward(x).clamp(max=90)\n"
    )
    state = torch.nn.Linear(4, 3).state_dict()
    torch.save(state, "w.pt")

    def unchanged(*more):
        words = (
            "build",
            "net.py:Net",
            "--weights",
            "w.pt",
            "--input",
            "x:1x4:float32",
            "--platform",
            "android",
        )
        return cli(*words, "--json", *more).json["unchanged"]

    assert (unchanged(), unchanged()) == (False, True)
    # No case comes near either limit, so only the source shows this change.
    (tmp_path / "net.py").write_text(
        source + "    def forward(self, x): return super().forward(x).clamp(max=80)\n"
    )
    assert not unchanged()
    state["bias"][0] = state["bias"][0].nextafter(torch.tensor(9.0))
    torch.save(state, "w.pt")
    assert not unchanged()
    assert not unchanged("--tolerance", "0.002")


def test_a_runtime_that_cannot_be_had_is_not_run(tmp_path, monkeypatch):
    monkeypatch.setenv("UV_OFFLINE", "1")
    with pytest.raises(mobilepack.NotRun, match=r"onnxruntime==1\.99\.0 could not be installed"):
        mobilepack.build(
            Small(), images(), platform="android", runtime_version="1.99.0", out=tmp_path / "out"
        )
    assert not (tmp_path / "out").exists()


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="ONNX Runtime 1.18 has no wheel for this Python")
def test_runtime_version_means_checked_on_that_version(tmp_path):
    bundle = mobilepack.build(
        Small(), images(), platform="android", runtime_version="1.18.0", out=tmp_path / "out"
    )
    assert [(check.runtime, check.status) for check in bundle.record.checks] == [
        ("ONNX Runtime 1.18.0", "passed")
    ]
