"""What the guard makes of planted damage."""

from collections.abc import Callable

import numpy as np
import pytest

from mobilepack.core.signature import Signature, Tensors, TensorSpec
from mobilepack.core.tree import describe
from mobilepack.optimize.guard import Guard, Score, upper_bound, with_scores
from mobilepack.optimize.samples import Split
from mobilepack.source.interface import Samples

Answer = Callable[[np.random.Generator], Tensors]


def drop(
    answer: Answer,
    damage: Callable[[Tensors], Tensors],
    count: int = 200,
    score: Score | None = None,
    rows: bool = False,
) -> float:
    """A sample is a seed, from which `answer` draws the float model's outputs."""

    def reference(inputs: Tensors) -> Tensors:
        return answer(np.random.default_rng(int(inputs["seed"])))

    inputs = {"seed": np.array(0)}
    outputs = reference(inputs)
    signature = Signature(
        inputs=(TensorSpec(name="seed", dtype="int64", shape=()),),
        outputs=tuple(
            TensorSpec(
                name=name, dtype=array.dtype.name, shape=("?", *array.shape[1:]) if rows else array.shape
            )
            for name, array in outputs.items()
        ),
        input_tree=describe(inputs, "input", set()),
        output_tree=describe(outputs, "output", set()),
    )
    split = Split(
        Samples(list(map(str, range(count))), lambda index: {"seed": np.array(index)}),
        signature,
        bool(score),
        0,
    )
    assert not set(split.held_out) & set(split.calibrating)
    return Guard(reference, signature, split, None, score).drop(lambda inputs: damage(reference(inputs)))


def noisy(size: float) -> Callable[[Tensors], Tensors]:
    random = np.random.default_rng(1)
    return lambda outputs: {
        name: array + random.normal(0, size, array.shape) for name, array in outputs.items()
    }


def logits(random: np.random.Generator) -> Tensors:
    scores = random.normal(0, 1, (1, 100))
    scores[0, random.integers(100, size=3)] += random.normal(8, 3, 3)
    return {"scores": scores}


@pytest.mark.parametrize("size", [0.3, 0.6, 1.2])
def test_the_label_free_measure_tracks_the_accuracy_of_a_calibrated_classifier(size: float) -> None:
    random = np.random.default_rng(2)
    scores = np.concatenate([logits(random)["scores"] for _ in range(10_000)])
    odds = np.exp(scores) / np.exp(scores).sum(1, keepdims=True)
    chosen = noisy(size)({"scores": scores})["scores"].argmax(1)
    truly_lost = 100 * (odds.max(1) - odds[np.arange(len(odds)), chosen]).mean()
    assert 0.8 * truly_lost < drop(logits, noisy(size), count=600) < 2 * truly_lost


def test_label_smoothing_does_not_excuse_an_accurate_classifier() -> None:
    def accurate(random: np.random.Generator) -> Tensors:
        scores = random.normal(0, 1, (1, 100))
        scores[0, random.integers(100, size=2)] += random.normal(10, 4, 2)
        return {"scores": scores}

    def smoothed(random: np.random.Generator) -> Tensors:
        return {"scores": accurate(random)["scores"] * 0.6}

    assert drop(smoothed, noisy(0.6 * 0.6), count=600) > 0.8 * drop(accurate, noisy(0.6), count=600)


def test_the_bound_holds_where_a_few_samples_bring_most_of_the_loss() -> None:
    losses = np.random.default_rng(0).gamma(0.3, 1 / 0.3, (60, 4000))
    assert 0.87 < np.mean(upper_bound(losses) > 1) < 0.93


def test_fewer_samples_give_a_higher_bound() -> None:
    def shifted(outputs: Tensors) -> Tensors:
        return {"values": outputs["values"] * 1.04}

    few, many = (
        drop(lambda random: {"values": random.normal(0, 1, (1, 4))}, shifted, count) for count in (12, 600)
    )
    assert few > 1.5 * many


@pytest.mark.parametrize("shape", [(1, 5), (1, 40, 5)])
def test_scores_cannot_hide_beside_boxes(shape: tuple[int, ...]) -> None:
    def joined(random: np.random.Generator) -> Tensors:
        return {"rows": random.uniform(0, [320, 320, 320, 320, 1], shape)}

    def in_one_byte(outputs: Tensors) -> Tensors:
        return {"rows": np.round(outputs["rows"] / 1.25) * 1.25}

    exact = joined(np.random.default_rng(0))["rows"].ravel()
    rounded = in_one_byte({"rows": exact})["rows"]
    assert exact @ rounded / np.linalg.norm(exact) / np.linalg.norm(rounded) > 0.9999
    assert drop(joined, in_one_byte) > 50
    assert drop(joined, noisy(0.002)) < 0.1


def test_an_untrained_classifier_is_not_excused_by_its_doubt() -> None:
    assert drop(lambda random: {"scores": random.normal(0, 0.01, (1, 1000))}, noisy(0.01)) > 50


def test_an_embedding_may_not_lose_one_coordinate() -> None:
    def embedding(random: np.random.Generator) -> Tensors:
        return {"vector": random.normal(0, 0.05, (1, 384))}

    assert drop(embedding, noisy(0.002)) < 0.3
    assert drop(embedding, lambda outputs: {"vector": outputs["vector"] * (np.arange(384) > 0)}) > 5


def test_detections_may_change_order_but_not_go_missing() -> None:
    def detections(random: np.random.Generator) -> Tensors:
        count = random.integers(0, 6)
        return {
            "boxes": random.uniform(0, 320, (count, 4)),
            "scores": -np.sort(-random.uniform(0.3, 1, count)),
            "labels": random.integers(80, size=count),
        }

    assert (
        drop(detections, lambda found: {name: array[::-1] for name, array in found.items()}, rows=True) == 0
    )
    assert drop(detections, lambda found: {name: array[1:] for name, array in found.items()}, rows=True) > 10
    assert drop(detections, lambda found: {**found, "labels": found["labels"] + 1}, rows=True) > 50


def test_a_nan_is_never_passed() -> None:
    assert drop(logits, lambda outputs: {"scores": outputs["scores"] * np.nan}) == 100


def test_the_users_metric_decides() -> None:
    def negative_mean(_: int, outputs: Tensors) -> float:
        return -float(outputs["scores"].mean())

    def raised(outputs: Tensors) -> Tensors:
        return {"scores": outputs["scores"] + 0.05}

    assert drop(logits, raised) < 0.01
    assert drop(logits, raised, score=negative_mean) == pytest.approx(5)


def test_labels_overrule_the_estimate_only_as_far_as_they_prove() -> None:
    unharmed = np.ones((1000, 2))
    assert with_scores(3, unharmed[:50]) == 3
    assert with_scores(3, unharmed) < 0.3
    unharmed[:40, 1] = 0
    assert with_scores(0.2, unharmed) == 4
