"""Models as people hand them over, as far as their reference cases."""

from argparse import Namespace

import numpy as np
import pytest
import torch

from mobilepack import MobilepackError
from mobilepack.pipeline.preparing import prepare
from mobilepack.source.config import Options
from mobilepack.source.fingerprint import fingerprint
from mobilepack.source.subject import refuse_if_used
from tests.nets import Small, images


def subject_of(model, samples=None, **options):
    return prepare(Options(model=model, samples=samples, platform="android", **options), 1 << 30).subject


def test_a_program_exported_in_training_mode_is_refused():
    with pytest.raises(MobilepackError, match=r"after model\.eval"):
        subject_of(torch.export.export(Small().train(), images()[0]))


def test_a_program_exported_with_keywords_takes_npz_samples(tmp_path):
    [image] = images()[0]
    np.savez(tmp_path / "case.npz", image.numpy())
    model = Small().eval()
    subject = subject_of(torch.export.export(model, (), {"image": image}), tmp_path / "case.npz")
    np.testing.assert_allclose(subject.cases[0].outputs["output"], model(image).detach(), atol=1e-6)


def test_a_half_precision_model_takes_its_half_precision_samples():
    subject = subject_of(Small().half(), [(image.half(),) for (image,) in images()])
    assert subject.signature.inputs[0].dtype == "float32"


class Limited(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x).clamp(max=self.settings.limit), self.bias


def test_a_setting_that_no_case_reaches_still_changes_the_fingerprint():
    model, digests = Limited(3, 2), []
    for limit in (900, 900, 800):
        model.settings = Namespace(limit=limit)
        digests.append(fingerprint(subject_of(model, [(torch.ones(1, 3),)]), "", ()))
    assert digests[0] == digests[1] != digests[2]


def test_open_axes_are_tried_at_a_size_that_the_model_takes():
    axes = subject_of(torch.nn.Conv2d(1, 2, 40), input="x:1x1xHxW").signature.axes
    assert (axes["H"].min, axes["W"].min) == (40, 40)


def test_labels_fit_a_detectors_rows_either_way_round():
    assert subject_of(torch.nn.Conv1d(3, 6, 1), input="x:1x3x50", labels=("cat", "dog")).signature.outputs[
        0
    ].shape == (1, 6, 50)


def test_a_zoos_untrained_weights_are_refused_only_if_they_are_used():
    model = Small()
    model.spare = torch.nn.Parameter(torch.ones(3))
    subject = subject_of(model, images())
    refuse_if_used(subject, ["spare"])
    with pytest.raises(MobilepackError, match=r"no trained weights for head\.bias"):
        refuse_if_used(subject, ["head.bias"])
