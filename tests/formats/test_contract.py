"""What every format must do, with its real converter and runtime."""

import copy
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import mobilepack
from mobilepack import formats
from tests.nets import Small, trained_like

FORMATS = formats.names()


def build_everywhere(model, samples, folder, **options):
    """Each format's bundle or error. A list of formats captures once."""
    from mobilepack.pipeline.build import build_each
    from mobilepack.source.config import resolve

    outcomes, left = {}, formats.every()
    for platform in ("android", "ios", "jetson"):
        names = [format.name for format in left if platform in format.versions]
        left = [format for format in left if format.name not in names]
        given = {
            "model": model,
            "samples": samples,
            "platform": platform,
            "format": names,
            "out": folder / platform,
        }
        outcomes |= {outcome.format: outcome for outcome in build_each(resolve(given | options))}
    return outcomes


def built(outcome):
    assert outcome.error is None, str(outcome.error)
    return outcome.bundle


class Awkward(nn.Module):
    """Nested inputs of mixed types; outputs that are same-shaped, transposed, channels-last, bool and scalar."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.block = trained_like(
            nn.Sequential(nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.Dropout(0.5))
        )
        self.embed = nn.Embedding(20, 4)
        self.register_buffer("view", torch.randn(4, 3).permute(1, 0))

    def forward(self, frames, ids, mask, length):
        maps = [self.block(frame) for frame in frames]
        words = self.embed(ids) * mask.unsqueeze(-1).float() / length.float()
        return {
            "maps": [maps[0].contiguous(memory_format=torch.channels_last), maps[1]],
            "turned": (words @ self.view.t()).transpose(1, 2),
            "positive": words.sum(-1) > 0,
            "total": maps[0].mean(),
        }


def awkward_inputs(seed):
    torch.manual_seed(seed)
    frames = [torch.randn(1, 3, 6, 7), torch.randn(1, 3, 6, 7)]
    return (
        frames,
        torch.randint(0, 20, (1, 5)),
        torch.tensor([[True] * 4 + [False]]),
        torch.tensor([4], dtype=torch.int32),
    )


@pytest.fixture(scope="module")
def awkward(tmp_path_factory, warm):
    model = Awkward().train()
    before = copy.deepcopy(model.state_dict())
    outcomes = build_everywhere(model, [awkward_inputs(1)], tmp_path_factory.mktemp("awkward"))
    assert model.training and model.block[2].training
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    return model.eval(), outcomes


@pytest.mark.parametrize("format", FORMATS)
def test_unseen_inputs_give_the_models_own_nested_answer(awkward, format):
    model, outcomes = awkward
    frames, *rest = awkward_inputs(7)
    with torch.no_grad():
        expected = model(frames, *rest)
    with mobilepack.load(built(outcomes[format])) as loaded:
        stored_channels_last = [frame.contiguous(memory_format=torch.channels_last) for frame in frames]
        for given in (frames, stored_channels_last):
            torch.testing.assert_close(loaded(given, *rest), expected, rtol=1e-4, atol=1e-4)
        with pytest.raises(mobilepack.MobilepackError, match="'ids' is float32"):
            loaded(frames, rest[0].float(), *rest[1:])


@pytest.mark.parametrize("format", FORMATS)
def test_names_are_the_same_in_every_format(awkward, format):
    bundle = built(awkward[1][format])
    signature = bundle.record.signature
    assert [spec.name for spec in signature.inputs] == ["frames_0", "frames_1", "ids", "mask", "length"]
    assert [spec.name for spec in signature.outputs] == ["maps_0", "maps_1", "turned", "positive", "total"]
    assert all(case.inputs["ids"].max() < 20 for case in bundle.cases())


@pytest.mark.parametrize("format", FORMATS)
def test_the_bundle_has_one_model_and_no_path_of_this_machine(awkward, format):
    bundle = built(awkward[1][format])
    assert [path.name for path in bundle.path.glob("model.*")] == [bundle.record.model_file]
    for file in (path for path in bundle.path.rglob("*") if path.is_file()):
        data = file.read_bytes()
        for folder in (Path(__file__).parent, bundle.path.parents[2], Path(torch.__file__).parent):
            assert str(folder).encode() not in data, file


@pytest.mark.parametrize("format", FORMATS)
def test_every_command_takes_the_bundle(awkward, format, cli):
    bundle = built(awkward[1][format])
    assert cli("verify", bundle.path, "--repeats", 0, "--json").json["status"] == "passed"
    assert cli("ops", bundle.path, bundle.path).out == cli("ops", bundle.path).out != ""
    assert cli("size", bundle.path, "--json").status == 0
    inspected = cli("inspect", bundle.model_path, "--json")
    assert (
        inspected.status == 0
        and bundle.record.runtime.split()[0].lower() in inspected.out.lower() + "tensorrt"
    )


@pytest.mark.parametrize("format", FORMATS)
def test_a_model_file_cut_short_is_refused(awkward, format, cli, tmp_path):
    copied = Path(shutil.copytree(built(awkward[1][format]).path, tmp_path / "bundle"))
    [model] = copied.glob("model.*")
    file = (
        max(model.rglob("*"), key=lambda path: path.is_file() and path.stat().st_size)
        if model.is_dir()
        else model
    )
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 6 // 10])
    with pytest.raises(mobilepack.MobilepackError, match="hash differs"):
        mobilepack.load(copied)
    assert cli("inspect", model).status == 2


@pytest.mark.parametrize("format", FORMATS)
def test_swapped_outputs_are_caught(awkward, format, tmp_path):
    bundle = built(awkward[1][format])
    outputs = next(bundle.cases()).outputs
    outputs["maps_0"], outputs["maps_1"] = outputs["maps_1"], outputs["maps_0"]
    np.savez(tmp_path / "case_00.npz", **outputs)
    with pytest.raises(mobilepack.CheckFailed, match="swapped outputs"):
        mobilepack.compare(bundle, tmp_path / "case_00.npz")


def test_a_manifest_with_an_entry_removed_fails_verification(digits_bundle, cli):
    manifest = digits_bundle / json.loads((digits_bundle / "bundle.json").read_text())["manifest_file"]
    assert "FusedConv" in manifest.read_text() and "BatchNormalization" not in manifest.read_text()
    manifest.write_text(manifest.read_text().replace("FusedConv", ""))
    finished = cli("verify", digits_bundle)
    assert finished.status == 1 and "lacks FusedConv" in finished.err


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.head = nn.Embedding(20, 8), nn.Linear(8, 3)

    def forward(self, ids):
        words = self.embed(ids)
        return self.head(words + words.mean(1, keepdim=True))


@pytest.fixture(scope="module")
def tagger(tmp_path_factory, warm):
    model = Tagger().eval()
    return model, build_everywhere(
        model, None, tmp_path_factory.mktemp("tagger"), input="tokens:1xlength=1..40:int64"
    )


@pytest.mark.rig
@pytest.mark.parametrize("format", FORMATS)
def test_a_dynamic_axis_takes_every_declared_size_and_no_other(tagger, format):
    model, outcomes = tagger
    with mobilepack.load(built(outcomes[format])) as loaded, torch.no_grad():
        for length in (1, 7, 40):
            ids = torch.randint(0, 20, (1, length))
            torch.testing.assert_close(loaded(tokens=ids), model(ids), rtol=1e-4, atol=1e-4)
        with pytest.raises(mobilepack.MobilepackError, match=r"outside 1\.\.40"):
            loaded(torch.zeros(1, 41, dtype=torch.int64))


@pytest.fixture(scope="module")
def bgr(tmp_path_factory, warm):
    folder = tmp_path_factory.mktemp("bgr")
    (folder / "photos").mkdir()
    for colour in ("red", "blue"):
        Image.new("RGB", (20, 12), colour).save(folder / "photos" / f"{colour}.png")
    recipe = {
        "size": (8, 8),
        "fit": "crop",
        "channels": "BGR",
        "mean": (0.1, 0.2, 0.3),
        "std": (0.5, 0.6, 0.7),
    }
    model = Small().eval()
    return model, folder / "photos", build_everywhere(model, folder / "photos", folder, image=recipe)


@pytest.mark.rig
@pytest.mark.parametrize("format", FORMATS)
def test_a_bgr_model_takes_rgb_pixels(bgr, format):
    model, photos, outcomes = bgr
    red = (torch.tensor([0.0, 0.0, 1.0]) - torch.tensor([0.1, 0.2, 0.3])) / torch.tensor([0.5, 0.6, 0.7])
    with torch.no_grad():
        expected = model(red.reshape(1, 3, 1, 1).expand(1, 3, 8, 8))
    prediction = mobilepack.run(built(outcomes[format]), photos / "red.png")
    np.testing.assert_allclose(prediction.outputs["output"], expected, atol=1e-4)
    assert prediction.top[0].index == expected.argmax()
