import numpy as np
import pytest

from mobilepack.parity.comparer import compare


def cases(make, count=4):
    return {f"case {seed}": make(np.random.default_rng(seed)) for seed in range(count)}


def changed(expected, change):
    return {case: change(dict(outputs)) for case, outputs in expected.items()}


def logits(random):
    return {"logits": random.normal(size=(1, 50)).astype(np.float32)}


def detections(random):
    corners = random.uniform(0, 200, (12, 2))
    return {
        "boxes": np.hstack([corners, corners + random.uniform(5, 120, (12, 2))]).astype(np.float32),
        "scores": np.sort(random.uniform(0.1, 1, 12))[::-1].astype(np.float32),
        "labels": random.integers(0, 5, 12),
    }


@pytest.mark.parametrize("scale", [1e-4, 1, 1e6])
def test_the_error_is_relative_to_the_outputs_scale(scale):
    expected = changed(cases(logits), lambda o: {"logits": o["logits"] * np.float32(scale)})
    assert (
        compare(expected, changed(expected, lambda o: {"logits": o["logits"] * np.float32(1.00001)})).status
        == "passed"
    )
    assert (
        compare(expected, changed(expected, lambda o: {"logits": o["logits"] * np.float32(1.01)})).status
        == "failed"
    )


def test_a_mismatch_gives_the_worst_case_and_a_tolerance_that_does_pass():
    expected = cases(logits)
    actual = {**expected, "case 2": {"logits": expected["case 2"]["logits"] + np.float32(0.01)}}
    [problem] = compare(expected, actual).problems
    assert "'case 2'" in problem
    assert compare(expected, actual, float(problem.split("--tolerance ")[1].split()[0])).status == "passed"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda o: {"scores": o["logits"]}, "named"),
        (lambda o: {"logits": o["logits"].astype(np.float64)}, "float64"),
        (lambda o: {"logits": o["logits"][:, :49]}, "shape"),
        (lambda o: {"logits": o["logits"] * np.float32("nan")}, "NaN"),
    ],
)
def test_names_types_shapes_and_nan_fail(change, words):
    result = compare(cases(logits), changed(cases(logits), change))
    assert result.status == "failed" and words in result.problems[0]


def test_scores_cannot_hide_beside_boxes():
    expected = changed(cases(detections), lambda o: {"rows": np.column_stack([o["boxes"], o["scores"]])})
    blurred = changed(expected, lambda o: {"rows": o["rows"] + np.float32([0, 0, 0, 0, 0.02])})
    assert compare(expected, blurred).status == "failed"


def test_a_signal_cannot_hide_on_an_offset_or_beside_a_mask():
    for hide in (lambda a: a + 1000, lambda a: np.where(np.arange(50) < 5, np.finfo(np.float32).min, a)):
        expected = changed(cases(logits), lambda o, hide=hide: {"logits": hide(o["logits"])})
        wrong = changed(cases(logits), lambda o, hide=hide: {"logits": hide(o["logits"] * np.float32(0.9))})
        assert (compare(expected, expected).status, compare(expected, wrong).status) == ("passed", "failed")


@pytest.mark.parametrize(
    "make",
    [
        lambda random: {"logits": logits(random)["logits"] * np.float32(1e-9)},
        lambda random: {"logits": np.arange(5, dtype=np.float32)},
        lambda random: {"boxes": np.zeros((0, 4), np.float32), **logits(random)},
    ],
)
def test_flat_outputs_prove_nothing(make):
    result = compare(cases(make), cases(make))
    assert result.status == "not run" and "prove nothing" in result.problems[0]


def test_a_near_tie_is_not_a_defect():
    expected = {"a": {"logits": np.float32([[5, 5.000001, 0]])}, "b": {"logits": np.float32([[0, 1, 2]])}}
    result = compare(expected, {**expected, "a": {"logits": np.float32([[5.000001, 5, 0]])}})
    assert (
        result.status == "passed"
        and result.outputs[0].top1_agreement == 0.5
        and "near tie" in result.notes[0]
    )


def test_top_k_indices_may_swap_only_where_the_values_tie():
    expected = {"a": {"values": np.float32([[9, 5, 5, 1]]), "indices": np.array([[3, 7, 2, 0]])}}
    for indices, status in (([3, 2, 7, 0], "passed"), ([7, 3, 2, 0], "failed")):
        assert compare(expected, {"a": {**expected["a"], "indices": np.array([indices])}}).status == status


def test_a_quantized_detector_may_lose_a_few_detections_but_not_many():
    expected = cases(detections)
    expected["few"] = {name: rows[:1] for name, rows in next(iter(expected.values())).items()}

    def without(rows):
        return changed(expected, lambda o: {name: np.delete(a, rows[: len(a)], 0) for name, a in o.items()})

    assert compare(expected, without([0, 5]), 0.5).status == "passed"
    assert compare(expected, without([0, 5]), 0.1).status == "failed"
    assert "have no partner" in compare(expected, without(range(9)), 0.5).problems[0]
    assert compare(expected, without(range(12)), 0.5).status == "failed"


def test_detections_match_as_sets():
    expected, order = cases(detections), np.random.default_rng(0).permutation(12)
    shuffled = compare(expected, changed(expected, lambda o: {name: a[order] for name, a in o.items()}))
    assert shuffled.status == "passed" and "another order" in shuffled.notes[0]
    assert (
        compare(expected, changed(expected, lambda o: {**o, "boxes": o["boxes"][order]})).status == "failed"
    )
    assert (
        compare(expected, changed(expected, lambda o: {name: a[:-1] for name, a in o.items()})).status
        == "failed"
    )


@pytest.mark.parametrize("width", [2, 4, 5, 6, 8])
def test_a_batch_in_another_order_is_a_defect(width):
    """Sorted values always look like boxes, and a second output like their scores."""
    expected = cases(
        lambda r: {
            "rows": np.sort(r.normal(size=(3, width))).astype("f"),
            "sums": r.normal(size=3).astype("f"),
        }
    )
    assert (
        compare(expected, changed(expected, lambda o: {name: a[::-1] for name, a in o.items()})).status
        == "failed"
    )
