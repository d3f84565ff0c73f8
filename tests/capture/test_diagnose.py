"""A failure is narrowed to one submodule, line and operator."""

import pickle

import torch
from torch import nn

from mobilepack.capture.diagnose import diagnose
from mobilepack.capture.routes import Captures
from mobilepack.core.errors import ConversionFailed
from tests.capture.helpers import Function, subject_of


class Whiten(nn.Module):
    def forward(self, x):
        covariance = x.t() @ x
        return x * torch.linalg.eigvalsh(covariance)


class Gate(nn.Module):
    def forward(self, x, *, gain):
        return x * gain if x.sum() > 0 else x


def converts(subject, format):
    """Two formats that take an exported program, of which `narrow` has no eigenvalues."""
    try:
        program = Captures(subject).get("export").program
    except ConversionFailed as error:
        return str(error)
    return "refused" if format == "narrow" and "eigvalsh" in str(program.graph) else None


def test_an_unsupported_operator_is_found(tmp_path):
    model = nn.Sequential(nn.Linear(3, 3), nn.Sequential(nn.ReLU(), Whiten()), nn.Linear(3, 2))
    report = diagnose(subject_of(model, (torch.rand(4, 3),)), converts, "narrow", ["wide"], tmp_path)
    assert "'1.1' (Whiten)" in report
    assert "return x * torch.linalg.eigvalsh(covariance)" in report
    assert "Operator: aten::linalg_eigvalsh" in report
    assert "Formats that take this part: wide" in report
    assert len(report.splitlines()) < 10
    part, [sample] = pickle.loads((tmp_path / "part.pkl").read_bytes())
    assert torch.equal(part(*sample), Whiten()(*sample))


def test_a_branch_is_found_in_a_list_of_modules(tmp_path):
    model = Function(lambda x, first, gate: gate(first(x), gain=2.0), nn.Tanh(), Gate())
    report = diagnose(subject_of(model, (torch.rand(3),)), converts, "narrow", ["wide"], tmp_path)
    assert "'layers.1' (Gate)" in report
    assert "if x.sum() > 0" in report
    assert "none of narrow, wide" in report
