"""Each usual cause, planted on a device that otherwise runs the real runtime."""

import json
import shutil
from dataclasses import dataclass

import numpy as np
import onnx_ir
import pytest
from PIL import Image

import mobilepack
from mobilepack.core.files import sha256
from mobilepack.devices.host import Host
from mobilepack.pipeline.verify import verify_each
from mobilepack.runtimes import exchange
from mobilepack.source import photos
from tests.nets import Small, images


@pytest.fixture(scope="module")
def bundle(tmp_path_factory, warm):
    return mobilepack.build(
        Small(), images(), platform="android", out=tmp_path_factory.mktemp("small") / "b"
    ).path


@dataclass
class Faulty:
    before: object = None
    after: object = None
    model: object = None
    lies: bool = False
    name = "faulty"
    place = "emulated"

    def run(self, job, result):
        spec = exchange.read_job(job)
        for tensor in (tensor for case in spec.cases for tensor in case.inputs if self.before):
            self.before(np.fromfile(job / tensor.file, tensor.dtype).reshape(tensor.shape)).tofile(
                job / tensor.file
            )
        if self.model:
            data = (job / spec.model.file).read_bytes()
            (job / spec.model.file).unlink()
            (job / spec.model.file).write_bytes(self.model(data))
        Host().run(job, result)
        answer = json.loads((result / "result.json").read_text())
        for tensor in (tensor for case in answer["cases"] for tensor in case["outputs"] if self.after):
            self.after(np.fromfile(result / tensor["file"], tensor["dtype"])).tofile(result / tensor["file"])
            tensor["sha256"] = sha256(result / tensor["file"])
        if self.lies:
            answer["model_sha256"] = spec.model.sha256
        (result / "result.json").write_text(json.dumps(answer))


def spoil_head(data):
    bias = Small().head.bias.detach().numpy()
    assert data.count(bias.tobytes()) == 1
    return data.replace(bias.tobytes(), (bias + 1).tobytes())


@pytest.mark.parametrize(
    ("device", "cause"),
    [
        (Faulty(before=lambda x: x.transpose(0, 2, 3, 1)), "layout"),
        (Faulty(before=lambda x: x[:, ::-1]), "channel order"),
        (Faulty(before=lambda x: x * 255), "input scale"),
        (Faulty(after=lambda y: np.where(y == y.max(), np.inf, y)), "float16 overflow"),
        (Faulty(after=lambda y: (y * 1.004).astype(np.float16).astype(y.dtype)), "rounding"),
        (Faulty(model=spoil_head), "a different file"),
    ],
)
def test_a_planted_cause_is_caught_and_named(bundle, device, cause):
    result = verify_each(bundle, [device], None, 0, False)
    host, faulty = result.checks
    assert (host.status, faulty.status, result.error().exit_status) == ("passed", "failed", 1)
    assert [found.partition(":")[0].partition(",")[0] for found in faulty.causes] == [cause]
    assert faulty.timings is None


def test_the_first_diverging_layer_has_the_users_name(bundle):
    with pytest.raises(mobilepack.CheckFailed, match="first layer that diverges is 'head'"):
        mobilepack.verify(bundle, Faulty(model=spoil_head, lies=True))


def test_a_wrong_conversion_names_its_layer_and_keeps_the_old_bundle(bundle, tmp_path, monkeypatch):
    from mobilepack.formats.onnx import export

    out = shutil.copytree(bundle, tmp_path / "out")
    before, real = sha256(out), export.to_onnx

    def wrong(*arguments, **options):
        model = real(*arguments, **options)
        model.graph.initializers["model.head.bias"].const_value = onnx_ir.tensor(np.ones(5, np.float32))
        return model

    monkeypatch.setattr(export, "to_onnx", wrong)
    monkeypatch.setattr("mobilepack.formats.onnx.FORMAT", _with_routes(("export",)))
    with pytest.raises(mobilepack.CheckFailed) as caught:
        mobilepack.build(Small(), images(), platform="android", out=out, force=True)
    for words in ("diverges is 'head'", "would pass", "old bundle", "out.failed"):
        assert words in str(caught.value)
    assert sha256(out) == before
    assert (
        json.loads((tmp_path / "out.failed" / "bundle.json").read_text())["checks"][0]["status"] == "failed"
    )


def test_a_pass_that_changes_the_answers_is_dropped_and_named(tmp_path, monkeypatch, warm):
    from mobilepack.formats.onnx import export

    real = export.to_onnx

    def wrong_when_folding(*arguments, optimize):
        model = real(*arguments, optimize=optimize)
        if optimize:
            model.graph.initializers["model.head.bias"].const_value = onnx_ir.tensor(np.ones(5, np.float32))
        return model

    monkeypatch.setattr(export, "to_onnx", wrong_when_folding)
    record = mobilepack.build(Small(), images(), platform="android", out=tmp_path / "out").record
    assert record.route == "export" and any(
        "Left out constant and batch-norm folding" in note for note in record.notes
    )


def _with_routes(routes):
    from dataclasses import replace

    from mobilepack.formats.onnx import FORMAT

    return replace(FORMAT, routes=routes)


def test_compare_takes_an_apps_flat_dump(bundle, tmp_path, cli):
    loaded = mobilepack.load(bundle)
    case = list(loaded.bundle.cases())[1]
    np.save(tmp_path / "right.npy", case.outputs["output"].ravel().astype(np.float64))
    np.save(tmp_path / "swapped.npy", loaded(case.inputs["image"][:, ::-1]))
    assert cli("compare", bundle, tmp_path / "right.npy", "--json").json["status"] == "passed"
    wrong = cli("compare", bundle, tmp_path / "swapped.npy")
    assert wrong.status == 1 and "channel order" in wrong.err
    assert cli("compare", tmp_path / "right.npy", tmp_path / "swapped.npy").status == 1


def test_an_app_that_resizes_without_antialiasing_is_told_so(tmp_path, warm):
    stripes = np.tile(np.uint8([0, 255, 255]), (40, 16))[..., None].repeat(3, 2)
    (tmp_path / "photos").mkdir()
    Image.fromarray(stripes).save(tmp_path / "photos" / "stripes.png")
    recipe = {"size": (8, 8), "fit": "stretch", "mean": (0.5,), "std": (0.5,)}
    built = mobilepack.build(
        Small(), tmp_path / "photos", platform="android", image=recipe, out=tmp_path / "b"
    )
    assert mobilepack.verify(built).photos_checked == 1
    aliased = photos.fit(
        Image.fromarray(stripes), built.record.image.model_copy(update={"interpolation": "nearest"})
    )
    np.save(tmp_path / "stripes.npy", mobilepack.load(built)(aliased))
    with pytest.raises(mobilepack.CheckFailed, match="preprocessing: the photo was resized with nearest"):
        mobilepack.compare(built, tmp_path / "stripes.npy")
