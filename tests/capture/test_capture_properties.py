"""Random programs with data-dependent steps: each route is right on unseen inputs, or refuses."""

import random

import pytest
import torch

from mobilepack.capture.routes import Captures
from mobilepack.core.errors import ConversionFailed
from tests.capture.helpers import Function, subject_of, unseen, wrong_on

# Each takes and gives rows of four. The thresholds are out of reach of the sample and of the made-up cases.
STEPS = (
    lambda x: x[x[:, 0] < 500],
    lambda x: x[x[:, 1] > -0.2],
    lambda x: x[:3],
    lambda x: x[1:] * 2,
    lambda x: torch.cat([x, -x]),
    lambda x: x[x[:, 2].argsort(descending=True)],
    lambda x: x + x.sum(0) / 7,
    lambda x: x.cumsum(0),
    lambda x: x.t().tanh().t() + x,
    lambda x: x + x.shape[0],
    lambda x: x + len(x),
    lambda x: x * (1 + (x > 500).sum().item()),
    lambda x: x[torch.arange(x.shape[0]) % 2 == 0],
    lambda x: -x if (x > 500).any() else x,
    lambda x: x * 2 if x.shape[0] > 0 else x.new_ones(1, 4),
)


def program_of(seed: int) -> Function:
    steps = random.Random(seed).choices(STEPS, k=3)

    def run(x):
        for step in steps:
            x = step(x)
        return x

    return Function(run)


@pytest.mark.parametrize("seed", range(8))
def test_no_route_is_silently_wrong(seed):
    subject = subject_of(program_of(seed), (torch.randn(6, 4),))
    cases = unseen(
        subject,
        *[(torch.randn(6, 4) * scale + shift,) for scale, shift in ((1, 0), (900, 0), (9, 900), (1, -9))],
    )
    captures = Captures(subject)
    for route in ("export", "padded", "trace"):
        try:
            captured = captures.get(route)
        except ConversionFailed as error:
            assert "does not apply" in str(error) or "test_capture_properties.py" in str(error)
        else:
            assert wrong_on(captured, cases) is None, route
