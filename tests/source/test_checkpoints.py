import argparse
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch.nn.utils import prune

from mobilepack import MobilepackError
from mobilepack.source import models
from tests.nets import Small, images


class Settings(dict):
    pass


def prefixed(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def save_as_cuda(state, path):
    tagger = (-1, lambda storage: "cuda:0", lambda storage, location: None)
    torch.serialization._package_registry.insert(0, tagger)
    try:
        torch.save(state, path)
    finally:
        torch.serialization._package_registry.remove(tagger)


def lightning(state):
    settings = Settings(lr=np.float64(0.1), folder=Path("runs"), args=argparse.Namespace(batch=8))
    stored = {**prefixed("model.", state), "loss.weight": torch.ones(5)}
    return {
        "epoch": 3,
        "state_dict": stored,
        "hyper_parameters": settings,
        "optimizer_states": [{"state": {}}],
    }


SAVERS = {
    "plain": torch.save,
    "data parallel": lambda state, path: torch.save(prefixed("module.", state), path),
    "compiled": lambda state, path: torch.save(prefixed("_orig_mod.module.", state), path),
    "lightning": lambda state, path: torch.save(lightning(state), path),
    "trainer": lambda state, path: torch.save(
        {"model": state, "ema": Small(seed=5).state_dict(), "best": torch.ones(1)}, path
    ),
    "half": lambda state, path: torch.save(
        {key: t.half() if t.is_floating_point() else t for key, t in state.items()}, path
    ),
    "cuda": save_as_cuda,
    "legacy": lambda state, path: torch.save(state, path, _use_new_zipfile_serialization=False),
    "safetensors": save_file,
    "whole module": lambda state, path: torch.save(Small(seed=3), path),
}


@pytest.mark.parametrize("form", SAVERS)
def test_a_checkpoint_loads_fully(tmp_path, form):
    state = Small(seed=3).state_dict()
    SAVERS[form](state, tmp_path / "poids été.CKPT")
    loaded = models.load(Small(), tmp_path / "poids été.CKPT").module.state_dict()
    torch.testing.assert_close(
        loaded, state, rtol=1e-3 if form == "half" else 0, atol=1e-6 if form == "half" else 0
    )


def test_pruning_masks_in_a_checkpoint_are_folded(tmp_path):
    pruned = Small(seed=3).eval()
    prune.l1_unstructured(pruned.head, "weight", 0.5)
    torch.save(pruned.state_dict(), tmp_path / "w.pt")
    torch.testing.assert_close(
        models.load(Small(), tmp_path / "w.pt").module.eval()(*images()[0]), pruned(*images()[0])
    )


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            lambda state: {key: t for key, t in state.items() if key != "norm.running_var"},
            "missing 'norm.running_var'",
        ),
        (lambda state: {**state, "extra.weight": torch.ones(2)}, "no place for: 'extra.weight'"),
        (lambda state: Small(classes=7).state_dict(), r"'head.weight' is \[7, 96\]"),
        (lambda state: {"teacher": state, "student": state}, "teacher, student"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused_by_name(tmp_path, change, words):
    torch.save(change(Small().state_dict()), tmp_path / "w.pt")
    with pytest.raises(MobilepackError, match=words):
        models.load(Small(), tmp_path / "w.pt")


class Marks:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_nothing_in_a_pickle_is_executed(tmp_path):
    torch.save({"state_dict": Small().state_dict(), "hook": Marks(tmp_path / "ran")}, tmp_path / "w.pt")
    models.load(Small(), tmp_path / "w.pt")
    whole = Small()
    whole.hook = Marks(tmp_path / "ran")
    torch.save(whole, tmp_path / "whole.pt")
    with pytest.raises(MobilepackError, match="--trust-pickle"):
        models.load(tmp_path / "whole.pt")
    assert not (tmp_path / "ran").exists()


def test_a_pickled_module_names_the_package_that_it_lacks(tmp_path, monkeypatch):
    package = types.ModuleType("absent_zoo")
    package.Net = type("Net", (torch.nn.Linear,), {"__module__": "absent_zoo"})
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "absent_zoo", package)
        torch.save(package.Net(2, 2), tmp_path / "whole.pt")
    for trusted in (False, True):
        with pytest.raises(MobilepackError, match="absent_zoo, which is not installed"):
            models.load(tmp_path / "whole.pt", trust_pickle=trusted)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        (b"\n<!DOCTYPE html><html></html>", "web page"),
        (b"", "empty"),
        ("plain", "cut short"),
        ("legacy", "cut short"),
        ("safetensors", "cut short"),
    ],
)
def test_a_damaged_file_is_named_for_what_it_is(tmp_path, content, words):
    path = tmp_path / "model.ptl"
    if content in SAVERS:
        SAVERS[content](Small().state_dict(), path)
        content = path.read_bytes()[: path.stat().st_size * 6 // 10]
    path.write_bytes(content)
    with pytest.raises(MobilepackError, match=words):
        models.load(Small(), path)


def test_a_state_dict_as_the_model_asks_for_its_code(tmp_path):
    torch.save(Small().state_dict(), tmp_path / "model.ptl")
    with pytest.raises(MobilepackError, match=r"state dict.*--weights"):
        models.load(tmp_path / "model.ptl")


@pytest.mark.parametrize("name", ["timm:mobilenetv3_small_050", "torchvision:squeezenet1_1"])
def test_a_zoo_model_takes_fine_tuned_weights_and_drops_the_zoos_labels(tmp_path, name):
    import timm
    import torchvision

    make = timm.create_model if name.startswith("timm") else torchvision.models.get_model
    tuned = make(name.partition(":")[2], num_classes=3)
    torch.save(tuned.state_dict(), tmp_path / "w.pt")
    loaded = models.load(name, tmp_path / "w.pt")
    torch.testing.assert_close(loaded.module.state_dict(), tuned.state_dict())
    assert loaded.labels is None and loaded.image.size == (224, 224)
