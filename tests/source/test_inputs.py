"""Photos, arrays, labels and config files as people save them."""

import numpy as np
import pytest
import torch
from PIL import Image

import mobilepack
from mobilepack import MobilepackError
from mobilepack.core.recipe import ImageRecipe
from mobilepack.source import config, labels, photos, samples, subject, zoo
from mobilepack.source.declared import Declared, Dynamic, parse
from mobilepack.source.flat import Pixels
from mobilepack.source.loaded import Loaded
from mobilepack.source.parameters import Parameters

GREYS = np.random.default_rng(0).integers(0, 256, (12, 20), dtype=np.uint8)
UPRIGHT = Image.fromarray(GREYS).convert("RGB")


def sideways(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    UPRIGHT.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif, quality=100)


def paletted(path):
    indices = Image.fromarray(255 - GREYS)
    indices.putpalette([grey for grey in range(255, -1, -1) for _ in "RGB"])
    indices.save(path)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("sideways.JPG", sideways),
        ("grey.png", Image.fromarray(GREYS).save),
        ("palette.png", paletted),
        ("alpha.png", UPRIGHT.convert("RGBA").save),
        ("cmyk.jpg", lambda path: UPRIGHT.convert("CMYK").save(path, quality=100)),
        ("deep.png", Image.fromarray(GREYS.astype(np.uint16) * 257).save),
    ],
)
def test_a_photo_reads_as_the_upright_rgb_one(tmp_path, name, save):
    save(tmp_path / name)
    np.testing.assert_allclose(np.array(photos.decode(tmp_path / name), int), np.array(UPRIGHT), atol=2)


@pytest.mark.parametrize("size", [(301, 260), (255, 499), (100, 60)])
def test_a_recipe_equals_the_zoos_own_transform(size):
    import timm
    import torchvision

    photo = Image.fromarray(np.random.default_rng(0).integers(0, 256, (*size[::-1], 3), dtype=np.uint8))
    model = timm.create_model("mobilenetv3_small_050")
    preset = torchvision.models.ResNet50_Weights.DEFAULT.transforms()
    theirs = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    for recipe, transform in (
        (zoo.described(model).image, theirs),
        (zoo._torchvision_recipe(None, preset), preset),
    ):
        ours = Pixels(recipe)(torch.tensor(photos.fit(photo, recipe)))[0]
        levels = (ours - transform(photo)).abs() * 255 * torch.tensor(recipe.std)[:, None, None]
        # The order of Pillow's two passes moves a pixel by a level, or further where a pass clips its overshoot.
        assert levels.mean() < 0.4 and levels.quantile(0.95) < 1.01


def test_stray_files_in_a_samples_folder_are_passed_over(tmp_path):
    (tmp_path / "chats à part").mkdir()
    UPRIGHT.save(tmp_path / "chats à part" / "un.JPEG")
    for stray in ("._un.JPEG", ".DS_Store", "Thumbs.db", "notes.txt"):
        (tmp_path / stray).write_bytes(b"\x00\x05")
    loaded = Loaded(image=ImageRecipe(size=(4, 4), fit="crop", mean=(0,), std=(1,)))
    interface = samples.gather(loaded, Parameters(("x",), ("x",)), tmp_path, [])
    assert interface.samples.names == ["chats à part/un.JPEG"] and interface.samples[0]["x"].shape == (
        1,
        4,
        4,
        3,
    )


@pytest.mark.parametrize(
    "arrays",
    [
        {"b": [2.0], "a": [1.0]},
        {"arr_0": [1.0], "arr_1": [2.0]},
        {"b": [2.0], "other": [1.0]},
        {"b": [2.0], "y": [0], "a": [1.0]},
    ],
)
def test_an_npz_is_matched_by_name_else_by_order(tmp_path, arrays):
    np.savez(tmp_path / "case.npz", **arrays)
    interface = samples.gather(Loaded(), Parameters(("a", "b"), ("a", "b")), tmp_path / "case.npz", [])
    assert {name: array.item() for name, array in interface.samples[0].items()} == {"a": 1, "b": 2}


def test_numpys_default_float64_is_given_to_a_float32_model_as_float32(tmp_path):
    np.savez(tmp_path / "case.npz", x=np.random.default_rng(0).normal(size=(1, 4)))
    model = torch.nn.Linear(4, 2)
    interface = samples.gather(Loaded(model), Parameters.of(model), tmp_path / "case.npz", [])
    assert subject.prepare(model, interface).signature.inputs[0].dtype == "float32"


def test_an_open_axis_ends_where_the_model_does():
    class Positions(torch.nn.Module):
        def forward(self, x):
            return torch.nn.functional.conv1d(x + torch.ones(50)[: x.shape[2]], torch.ones(1, 1, 3))

    model = Positions()
    interface = samples.gather(Loaded(model), Parameters.of(model), None, [parse("x:1x1xT:float32")])
    signature = subject.prepare(model, interface).signature
    assert (signature.axes["T"].min, signature.axes["T"].max, signature.outputs[0].shape) == (
        3,
        50,
        (1, 1, "?"),
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("image:1x3x8x8:float32", Declared("image", (1, 3, 8, 8), "float32")),
        ("ids:1xlength=1..512:long", Declared("ids", (1, Dynamic("length", 1, 512)), "int64")),
        ("ids:[?, max_len]:torch.int32", Declared("ids", (Dynamic(), Dynamic("max_len")), "int32")),
    ],
)
def test_input_declarations(text, expected):
    assert parse(text) == expected


@pytest.mark.parametrize(
    "text", ["1x3x8x8", "x:1x0:float32", "x:1x3:complex", "x:n=9..2", "x:99999x99999x99"]
)
def test_a_bad_declaration_shows_a_good_one(text):
    with pytest.raises(MobilepackError, match="NAME:SHAPE:TYPE"):
        parse(text)


def test_label_files_from_windows(tmp_path):
    path = tmp_path / "labels.txt"
    path.write_bytes("\ufeffcafé \r\nthé, vert\r\n\r\n".encode())
    assert labels.read_labels(path) == ["café", "thé, vert"]
    for encoding in ("utf-16", "cp1252"):
        path.write_bytes("café\n".encode(encoding))
        with pytest.raises(MobilepackError, match="not UTF-8"):
            labels.read_labels(path)


def test_a_config_from_windows_and_its_overrides(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "\ufeffmodel = 'timm:a'\r\nplatform = 'ios'\r\nmax-drop = 2\r\nsamples = 'data\\photos'\r\n"
    (tmp_path / "mobilepack.toml").write_bytes(text.encode())
    options = config.resolve({"platform": "android"})
    assert (options.platform, options.max_drop, options.samples.as_posix()) == ("android", 2, "data/photos")
    assert config.resolve({"model": "timm:b", "platform": "ios"}).samples is None


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("sample = 'a'", "Did you mean 'samples'"),
        ("runtime-version = 1.20", "as text"),
        ("out = \u201ca\u201d", "straight quotes"),
    ],
)
def test_a_config_mistake_is_named(tmp_path, line, words):
    (tmp_path / "c.toml").write_text(f"model = 'timm:a'\nplatform = 'ios'\n{line}\n", encoding="utf-8")
    with pytest.raises(MobilepackError, match=words):
        config.resolve({}, tmp_path / "c.toml")


def test_init_writes_a_config_whose_every_line_is_valid(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = mobilepack.init('my "net".py:Net', platform="ios", samples="photos")
    assert config.resolve({}).model == 'my "net".py:Net'
    with pytest.raises(MobilepackError, match="already exists"):
        mobilepack.init("timm:a")
    lines = path.read_text().splitlines()
    path.write_text(
        "\n".join(line.removeprefix("# ") if " = " in line or "[image]" in line else line for line in lines)
    )
    assert (config.resolve({}).format, config.resolve({}).image.resize) == (("coreml",), 256)


def test_an_array_that_may_be_an_optional_input_is_never_guessed_at(tmp_path):
    optional = Parameters(("input_ids", "attention_mask", "token_type_ids", "labels"), ())
    np.savez(tmp_path / "case.npz", input_ids=[[1]], attention_mask=[[1]], labels=[0])
    assert list(samples.gather(Loaded(), optional, tmp_path / "case.npz", []).samples[0]) == [
        "input_ids",
        "attention_mask",
    ]
    np.savez(tmp_path / "case.npz", input_ids=[[1]], offsets=[[1]])
    with pytest.raises(MobilepackError, match="no input named 'offsets'"):
        samples.gather(Loaded(), optional, tmp_path / "case.npz", [])


def test_models_of_one_file_or_family_get_folders_of_their_own():
    specs = ("nets.py:small", "nets.py:large", "hf:maker/Net2.5-small", "hf:maker/Net2.5-large")
    assert len({config.model_name(config.Options(model=spec, platform="ios")) for spec in specs}) == 4
