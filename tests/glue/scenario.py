"""One set of bundles and calls, whose answers must be the same from Kotlin, from Swift and on the desktop."""

import itertools
import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from mobilepack import glue
from mobilepack.core.recipe import ImageRecipe
from mobilepack.core.record import Record
from mobilepack.core.signature import Axis, Signature, TensorSpec
from mobilepack.core.tree import Tree
from mobilepack.source import photos
from tests.harness.rig.models import ORT_VERSION, echo_model

ODD_LABELS = ['say "hi" \\n', "$x ${y} \\(z) */ /*", "猫 🐈\t\u2028é", ""]
MANY_LABELS = [f"étiquette numéro {number}" for number in range(21_000)]
RECIPE = ImageRecipe(size=(6, 8), fit="crop", resize=9, interpolation="bicubic", mean=(0,), std=(1,))


def record(
    name: str, platform: str, inputs: list[TensorSpec], format="onnx", version=ORT_VERSION, **fields
) -> Record:
    """Of a model that gives its inputs back."""
    outputs = [
        spec.model_copy(
            update={"name": f"{spec.name}_out", "role": "tensor", "count": spec.count and f"{spec.count}_out"}
        )
        for spec in inputs
    ]
    tree = Tree(kind="tuple")
    axes = {"length": Axis(min=2, max=4), 'ro"ws */': Axis(max=3)}
    signature = Signature(
        inputs=tuple(inputs), outputs=tuple(outputs), input_tree=tree, output_tree=tree, axes=axes
    )
    known = {
        "runtime": "a runtime",
        "manifest_file": "",
        "route": "",
        "tolerance": 0,
        "model_file": "model.ort",
    }
    return Record(
        name=name,
        platform=platform,
        format=format,
        runtime_version=version,
        signature=signature,
        **known | fields,
    )


def spec(name: str, dtype: str, *shape: int | str, **fields) -> TensorSpec:
    return TensorSpec(name=name, dtype=dtype, shape=shape, **fields)


MODELS = {
    '3 */ "odd" $name\n': (
        [
            spec("in", "int64", 1, "length", stored_dtype="int32"),
            spec("Attention_mask", "bool", 1, "length", stored_dtype="uint8"),
            spec("attentionMask", "float16", 'ro"ws */', "length"),
            spec("runner", "int8", 2, 3, count="kept", count_axis=1),
            spec("object", "float64", stored_dtype="float32"),
            spec("kept", "int32"),
        ],
        None,
        {},
    ),
    "labels": ([spec("scores", "float32", 1, 4)], ODD_LABELS, {}),
    "many": ([spec("scores", "float32", 1, len(MANY_LABELS))], MANY_LABELS, {}),
    "photo": ([spec("image", "uint8", 1, 6, 8, 3, role="pixels")], None, {"image": RECIPE}),
}


def write_glue(folder: Path, platform: str) -> Path:
    for name, (inputs, labels, fields) in MODELS.items():
        glue.write(record(name, platform, inputs, **fields), folder, labels)
    return folder / "app"


def pictures():
    """(pixels, EXIF orientation, recipe): growing and shrinking, odd margins, one-pixel stripes, every turn."""
    random = np.random.default_rng(7)
    stripes = np.tile(np.array([0, 255], "uint8")[None, :, None], (75, 100, 3))
    sizes = [(1, 1), (5, 7), (12, 16), (31, 20), (48, 151), (90, 60)]
    arrays = [stripes, *(random.integers(0, 256, (*size, 3), "uint8") for size in sizes)]
    fits = [("crop", 19), ("crop", 10), ("crop", None), ("stretch", None), ("letterbox", None)]
    turns = itertools.cycle([1, 2, 3, 4, 5, 6, 7, 8, 1, 0, 1])
    for array, (fit, resize), kind in itertools.product(arrays, fits, ["nearest", "bilinear", "bicubic"]):
        changes = {"size": (12, 16), "fit": fit, "resize": resize, "interpolation": kind, "fill": 200}
        yield array, next(turns), RECIPE.model_copy(update=changes)


def write_inputs(folder: Path) -> None:
    for file, (inputs, _, _) in zip(["odd", "labels", "many", "photo"], MODELS.values(), strict=True):
        echo_model(folder / f"{file}.onnx", {entry.name: entry.file_dtype for entry in inputs})
    lines = []
    for number, (array, turn, recipe) in enumerate(pictures()):
        array.tofile(folder / f"{number}.rgb")
        lines.append(
            f"{array.shape[1]} {array.shape[0]} {turn} {recipe.fit} {recipe.resize} {recipe.interpolation}"
        )
    (folder / "pictures.txt").write_text("\n".join(lines))


def check_pixels(folder: Path) -> None:
    for number, (array, turn, recipe) in enumerate(pictures()):
        stored = Image.fromarray(array)
        stored.getexif()[0x0112] = turn
        wanted = photos.fit(ImageOps.exif_transpose(stored), recipe)
        given = np.fromfile(folder / f"{number}.out", "uint8").reshape(wanted.shape)
        np.testing.assert_array_equal(given, wanted, f"{array.shape}, orientation {turn}, {recipe}")
    stripes = Image.fromarray(next(pictures())[0])
    assert (folder / "model.out").read_bytes() == photos.fit(stripes, RECIPE).tobytes()


def check_calls(folder: Path, printed: str) -> None:
    answers = dict(line.split(": ", 1) for line in printed.splitlines())
    halves = np.array([0.1, 65519, 3e-8, -1e-5, 2049, 2051], "float32").astype("float16")
    assert json.loads(answers["ids"]) == [[1, 3], [5, -6, 2147483647]]
    assert json.loads(answers["mask"]) == [[1, 3], [True, False, True]]
    np.testing.assert_array_equal(np.array(json.loads(answers["halves"])[1], "float32"), halves)
    assert json.loads(answers["padded"]) == [[2, 2], [1, 2, 4, -5]]
    assert json.loads(answers["none kept"]) == [[2, 0], []]
    assert json.loads(answers["scalar"]) == [[], [0.5]]
    assert "Input 'in' holds 2147483648, which does not fit in int32" in answers["too big"].replace(
        "INT", "int"
    )
    assert "Input 'in' has shape [1, 5], but the model takes [1, length=2.." in answers["too long"]
    assert "Input 'Attention_mask' has shape [1, 2]" in answers["unequal"]
    assert "Input 'runner' has 5 values" in answers["too few"]
    assert "needs more room" in answers["overflow"]
    softmax = np.exp([3, 2, 1, 0]) / np.exp([3, 2, 1, 0]).sum()
    np.testing.assert_allclose(json.loads(answers["logits"]), softmax, rtol=1e-6)
    assert json.loads(answers["probabilities"]) == [0.5, 0.25, 0.125, 0.125]
    ranked = [ODD_LABELS[index] for index in (2, 0, 1, 3)]
    assert (folder / "labels.out").read_bytes().decode().split("|") == [*ranked, *MANY_LABELS]
