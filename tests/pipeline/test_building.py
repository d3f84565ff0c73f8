"""The forms of MODEL and of samples, built for real."""

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import mobilepack
from tests.conftest import DIGITS
from tests.nets import Small, images

pytestmark = pytest.mark.usefixtures("warm")


def test_the_example_runs_in_the_stock_runtime_and_reads_its_digits(digits_bundle, cli):
    from PIL import Image

    session = onnxruntime.InferenceSession(digits_bundle / "model.ort")
    files = sorted((DIGITS / "samples").glob("*.png"))
    answers = [
        session.run(None, {"image": np.array(Image.open(file).convert("RGB"))[None]})[0].argmax()
        for file in files
    ]
    assert np.mean([answer == int(file.name[0]) for answer, file in zip(answers, files, strict=True)]) > 0.85
    best = cli("run", digits_bundle, DIGITS / "samples" / "7_0.png", "--json").json["top"][0]
    assert (best["index"], best["label"]) == (7, "seven") and best["score"] > 0.5


def save_pt2(model, example, path):
    torch.export.save(torch.export.export(model, example), path)


def save_onnx(model, example, path):
    torch.onnx.export(model, example, path, input_names=["input.1"], verbose=False)


@pytest.mark.parametrize(
    ("name", "save", "options"),
    [
        ("modèle un.PT2", save_pt2, {}),
        (
            "scripted.ptl",
            lambda model, _, path: torch.jit.script(model).save(path),
            {"input": "x:1x3x8x8:float32"},
        ),
        ("plain.onnx", save_onnx, {}),
        (
            "whole.pt",
            lambda model, _, path: torch.save(model, path),
            {"samples": images(), "trust_pickle": True},
        ),
    ],
)
def test_a_model_file_builds(tmp_path, name, save, options):
    model = Small().eval()
    save(model, images()[0], tmp_path / name.lower())
    (tmp_path / name.lower()).rename(tmp_path / name)
    bundle = mobilepack.build(tmp_path / name, platform="android", out=tmp_path / "out", **options)
    [unseen] = images(1, seed=9)
    torch.testing.assert_close(mobilepack.load(bundle)(*unseen), model(*unseen), rtol=1e-4, atol=1e-5)


def test_a_file_is_refused_for_a_format_it_cannot_reach(tmp_path, cli):
    save_onnx(Small().eval(), images()[0], tmp_path / "m.onnx")
    finished = cli(
        "build", tmp_path / "m.onnx", "--platform", "android", "--format", "lite", "-o", tmp_path / "out"
    )
    assert finished.status == 2 and "These formats work" in finished.err and "onnx" in finished.err


def test_one_formats_failure_leaves_the_others(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "mobilepack.formats.find_spec", lambda name: None if name.startswith("executorch") else True
    )
    with pytest.raises(mobilepack.MobilepackError, match=r"pip install .*executorch"):
        mobilepack.build(Small(), images(), platform="android", format=["executorch", "onnx"], out=tmp_path)
    assert mobilepack.verify(tmp_path / "onnx").status == "passed"


@pytest.mark.rig
def test_auto_keeps_the_fastest_and_says_that_the_host_stood_in(tmp_path, monkeypatch):
    monkeypatch.setattr("mobilepack.formats.names", lambda: ["executorch", "onnx"])
    monkeypatch.setattr("mobilepack.pipeline.choosing._attached", lambda platform: None)
    bundle = mobilepack.build(Small(), images(), platform="android", format="auto", out=tmp_path / "out")
    [chosen] = [row for row in bundle.record.choices if row.chosen]
    assert len(bundle.record.choices) == 2 and chosen.format == bundle.record.format
    assert chosen.latency_ms <= 1.031 * min(row.latency_ms for row in bundle.record.choices)
    assert any("host stood in" in note for note in bundle.record.notes)
    assert mobilepack.verify(bundle).status == "passed"


class AlwaysDrops(nn.Module):
    def forward(self, x):
        return nn.functional.dropout(x, 0.5)


def test_dropout_that_is_always_on_is_reported_as_random(tmp_path):
    model = nn.Sequential(nn.Linear(8, 30), AlwaysDrops())
    with pytest.raises(mobilepack.MobilepackError, match=r"random.*'1'"):
        mobilepack.build(model, [(torch.ones(1, 8),)], platform="android", out=tmp_path / "out")


def test_a_model_that_answers_almost_zero_does_not_pass(tmp_path):
    model = nn.Linear(8, 4, bias=False)
    model.weight.data *= 1e-9
    with pytest.raises(mobilepack.NotRun, match="prove nothing"):
        mobilepack.build(model, [(torch.ones(1, 8),)], platform="android", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_too_few_labels_are_refused_with_both_counts(tmp_path):
    with pytest.raises(mobilepack.MobilepackError, match=r"3 labels.* 5 classes"):
        mobilepack.build(Small(), images(), platform="android", labels=["a", "b", "c"], out=tmp_path / "out")


def test_photos_with_no_recipe_are_refused_with_what_to_write(tmp_path):
    with pytest.raises(mobilepack.MobilepackError, match=r"\[image\]\nsize = "):
        mobilepack.build(Small(), DIGITS / "samples", platform="android", out=tmp_path / "out")


def test_a_model_past_the_formats_limit_is_refused_before_it_runs(tmp_path):
    with pytest.raises(mobilepack.MobilepackError, match=r"3\.60 GB, past the format's limit"):
        mobilepack.build(
            nn.Linear(30_000, 30_000, device="meta"),
            input="x:1x30000",
            platform="android",
            out=tmp_path / "o",
        )


def test_a_text_model_takes_sentences_of_any_length(tmp_path, cli):
    from transformers import DistilBertConfig, DistilBertForSequenceClassification, DistilBertTokenizer

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film", "très", "very"]
    tokenizer = DistilBertTokenizer(
        vocab={word: index for index, word in enumerate(words)}, model_max_length=24
    )
    sizes = {
        "vocab_size": 10,
        "dim": 8,
        "n_layers": 1,
        "n_heads": 2,
        "hidden_dim": 8,
        "max_position_embeddings": 24,
    }
    torch.manual_seed(0)
    config = DistilBertConfig(**sizes, initializer_range=0.5, id2label={0: "no", 1: "yes"})
    model = DistilBertForSequenceClassification(config).eval()
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "net")
    (tmp_path / "lines.txt").write_bytes("\ufeffgood film\r\n\r\nvery very bad\r\n".encode())
    mobilepack.build(
        f"hf:{tmp_path / 'net'}", tmp_path / "lines.txt", platform="android", out=tmp_path / "out"
    )
    for sentence in ("bad", "very good film " * 20):
        expected = model(**tokenizer(sentence, truncation=True, return_tensors="pt")).logits.softmax(1)[0]
        best = cli("run", tmp_path / "out", sentence, "--json").json["top"][0]
        assert (best["label"], best["score"]) == (
            ["no", "yes"][expected.argmax()],
            pytest.approx(expected.max().item(), abs=1e-4),
        )


class Boxes(nn.Module):
    def forward(self, image):
        light = image.mean().reshape(1)
        return {
            "boxes": torch.tensor([[2.0, 2, 6, 6]]) + light * 1e-2,
            "scores": light.sigmoid(),
            "labels": torch.tensor([1]),
        }


def test_run_gives_boxes_in_the_photos_pixels_and_draws_them(tmp_path):
    from PIL import Image

    recipe = {"size": (8, 8), "fit": "letterbox", "mean": (0,), "std": (1,)}
    bundle = mobilepack.build(
        Boxes(), platform="android", image=recipe, labels=["cat", "dog"], out=tmp_path / "out"
    )
    Image.new("RGB", (400, 200), "white").save(tmp_path / "wide.png")
    [found] = mobilepack.run(bundle, tmp_path / "wide.png", draw=tmp_path / "drawn.png").detections
    assert found.label == "dog" and found.box == pytest.approx((100, 0, 300, 200), abs=1)
    drawn = Image.open(tmp_path / "drawn.png")
    assert drawn.getpixel((100, 150)) != drawn.getpixel((50, 150)) == (255, 255, 255)
