"""`--optimize` from end to end, scored on digits that neither training nor the optimizer saw."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch

import mobilepack
from mobilepack.core.files import sha256
from tests.optimize import fragile

pytestmark = pytest.mark.usefixtures("warm")

UNSEEN = slice(1200, None)


def build(model: Any, samples: Any, out: Path, goal: str, format: Any = "onnx", **options: Any) -> Any:
    platform = "ios" if format == "coreml" else "android"
    return mobilepack.build(
        model, samples, platform=platform, format=format, optimize=goal, out=out, **options
    )


def points_lost(folder: Path) -> float:
    images, labels = (part[UNSEEN] for part in fragile.digits())
    with mobilepack.load(folder) as model:
        answers = np.array([np.asarray(model(image[None])).argmax() for image in images])
    usual = (fragile.mobile()(images).argmax(1) == labels).float().mean()
    assert usual > 0.9
    return 100 * (float(usual) - np.mean(answers == labels.numpy()))


def shrinkage(bundle: Any) -> float:
    return bundle.record.optimization.trade_offs[0].download_bytes / bundle.record.download_bytes


def test_size_keeps_a_fragile_model_within_the_limit(tmp_path: Path) -> None:
    bundle = build(fragile.mobile(), fragile.digit_samples(), tmp_path / "net", "size", labels=fragile.DIGITS)
    [chosen] = (row for row in bundle.record.optimization.trade_offs if row.chosen)
    assert chosen.drop <= 1
    assert points_lost(tmp_path / "net") <= 1
    assert shrinkage(bundle) > 4


def test_speed_keeps_a_fragile_model_in_int8_and_repeats_itself(tmp_path: Path) -> None:
    first, second = (
        build(fragile.mobile(), fragile.digit_samples(60), tmp_path / name, "speed", labels=fragile.DIGITS)
        for name in "ab"
    )
    assert sha256(first.model_path) == sha256(second.model_path)
    assert points_lost(tmp_path / "a") <= 1
    operators = (tmp_path / "a" / first.record.manifest_file).read_text()
    assert "QLinearConv" in operators and "QLinearMul" in operators
    assert ";Conv" not in operators and ",Conv" not in operators


def test_a_wide_tolerance_does_not_pass_wrong_answers(tmp_path: Path) -> None:
    """Made-up cases leave the ranges of the samples, so the largest error is that of a whole score."""
    bundle = build(
        fragile.mobile(), fragile.digit_samples(60), tmp_path / "net", "speed", labels=fragile.DIGITS
    )
    assert bundle.record.tolerance > 1
    case = next(bundle.cases())
    [(name, right)] = case.outputs.items()
    np.savez(tmp_path / "right.npz", **case.inputs, **{name: right})
    np.savez(tmp_path / "wrong.npz", **case.inputs, **{name: np.zeros_like(right)})
    assert mobilepack.compare(bundle.path, tmp_path / "right.npz").status == "passed"
    with pytest.raises(mobilepack.CheckFailed, match="off throughout"):
        mobilepack.compare(bundle.path, tmp_path / "wrong.npz")


def test_the_users_metric_can_refuse_every_candidate(tmp_path: Path) -> None:
    samples = fragile.digit_samples(40)
    exact = [fragile.mobile()(*sample).detach().numpy() for sample in samples]

    def closeness(scores: np.ndarray, index: int) -> float:
        return float(np.exp(-1000 * np.abs(scores - exact[index]).max()))

    record = build(fragile.mobile(), samples, tmp_path / "net", "speed", metric=closeness).record
    first, *others = record.optimization.trade_offs
    assert first.chosen and others and all(row.drop > 1 for row in others)


def labelled(folder: Path, shift: int) -> dict[str, Any]:
    (folder / "samples").mkdir()
    images, labels = (part[1000:1060] for part in fragile.digits())
    for index, image in enumerate(images):
        np.save(folder / "samples" / f"{index}.npy", image[None])
    rows = (f"{index}.npy,{label + shift}\r\n" for index, label in enumerate(labels.tolist()))
    (folder / "truth.csv").write_text("file,class\r\n" + "".join(rows), encoding="utf-8-sig")
    return {"samples": folder / "samples", "sample_labels": folder / "truth.csv", "labels": fragile.DIGITS}


def test_labelled_samples_join_the_guard(tmp_path: Path) -> None:
    bundle = build(fragile.mobile(), out=tmp_path / "net", goal="size", **labelled(tmp_path, shift=0))
    assert "your labels" in bundle.record.optimization.measure
    assert points_lost(tmp_path / "net") <= 1
    assert shrinkage(bundle) > 3


def test_labels_numbered_from_one_are_refused(tmp_path: Path) -> None:
    with pytest.raises(mobilepack.MobilepackError, match="Number the classes from 0"):
        build(fragile.mobile(), out=tmp_path / "net", goal="size", **labelled(tmp_path, shift=1))
    assert not (tmp_path / "net").exists()


def test_scores_survive_beside_boxes(tmp_path: Path) -> None:
    model, images = fragile.BoxesAndScores(), fragile.digits()[0][UNSEEN][:50]
    bundle = build(model, fragile.digit_samples(60), tmp_path / "net", "speed")
    assert shrinkage(bundle) > 1.5
    with mobilepack.load(tmp_path / "net") as loaded:
        scores = np.concatenate([np.asarray(loaded(image[None]))[:, 4] for image in images])
    expected = model(images)[:, 4].detach().numpy()
    assert np.sqrt(np.mean((scores - expected) ** 2)) < 0.06 * expected.std()


@pytest.mark.rig
@pytest.mark.parametrize("format", ["onnx", "litert"])
def test_a_detector_with_its_post_processing_computes_in_int8(tmp_path: Path, format: str) -> None:
    bundle = build(
        fragile.Detector(), fragile.digit_samples(40), tmp_path / "net", "speed", format, max_drop=30
    )
    optimization = bundle.record.optimization
    assert "detections" in optimization.measure
    usual, first, *_ = optimization.trade_offs
    assert first.download_bytes < usual.download_bytes / 1.5 and first.drop < 100


def test_with_no_samples_only_what_is_safe_is_done(tmp_path: Path) -> None:
    bundle = build(fragile.mobile(), None, tmp_path / "net", "size", input="image:1x1x8x8:float32")
    assert "About 200 --samples would" in " ".join(bundle.record.optimization.notes)
    assert bundle.record.tolerance <= 0.02
    assert 1.2 < shrinkage(bundle) < 2


@pytest.mark.rig
@pytest.mark.parametrize(("goal", "format"), [("speed", "onnx"), ("size", "lite")])
def test_an_embedding_keeps_its_dynamic_length(tmp_path: Path, goal: str, format: str) -> None:
    model = fragile.Sentences()
    assert shrinkage(build(model, fragile.sentences(60, seed=0), tmp_path / "net", goal, format)) > 2
    with mobilepack.load(tmp_path / "net") as loaded:
        for (ids,) in fragile.sentences(14, seed=1):
            assert torch.cosine_similarity(torch.as_tensor(loaded(ids)), model(ids)) > 0.99


@pytest.mark.rig
def test_formats_that_share_a_study_get_the_files_that_they_would_alone(tmp_path: Path) -> None:
    arguments = fragile.mobile(), fragile.digit_samples(60)
    alone = build(*arguments, tmp_path / "one", "size", labels=fragile.DIGITS)
    both = build(*arguments, tmp_path / "two", "size", ["onnx", "litert"], labels=fragile.DIGITS)
    assert sha256(both["onnx"].model_path) == sha256(alone.model_path)
    assert shrinkage(both["litert"]) > 2


@pytest.mark.rig
@pytest.mark.parametrize(
    ("goal", "format"), [("size", "coreml"), ("speed", "executorch"), ("speed", "litert")]
)
def test_other_formats_lower_the_same_plan(tmp_path: Path, goal: str, format: str) -> None:
    bundle = build(
        fragile.mobile(), fragile.digit_samples(), tmp_path / "net", goal, format, labels=fragile.DIGITS
    )
    assert points_lost(tmp_path / "net") <= 1
    assert shrinkage(bundle) > 2
