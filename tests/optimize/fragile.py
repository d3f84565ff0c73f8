"""Small models with the traits that wreck the vendors' int8 recipes."""

import functools

import torch
import torchvision
from sklearn.datasets import load_digits
from torch import nn

DIGITS = [str(digit) for digit in range(10)]


@functools.cache
def digits() -> tuple[torch.Tensor, torch.Tensor]:
    images, labels = load_digits(return_X_y=True)
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    return torch.tensor(images).float().reshape(-1, 1, 8, 8)[order] / 16, torch.tensor(labels)[order]


class Mobile(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(1, 24, 3, padding=1, bias=False), nn.BatchNorm2d(24), nn.Hardswish(True)
        )
        self.depthwise = nn.Conv2d(24, 24, 3, stride=2, padding=1, groups=24)
        self.squeeze, self.excite = nn.Conv2d(24, 8, 1), nn.Conv2d(8, 24, 1)
        self.project = nn.Conv2d(24, 96, 3, padding=1)
        self.head = nn.Linear(96, 10)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        x = nn.functional.hardswish(self.depthwise(self.stem(image)))
        x = x * nn.functional.hardsigmoid(self.excite(self.squeeze(x.mean((2, 3), keepdim=True)).relu()))
        return self.head(nn.functional.silu(self.project(x)).mean((2, 3)))


@functools.cache
def mobile() -> Mobile:
    """Trained on the first 1000 digits, with depthwise channels whose weights span 1000 to 1."""
    torch.manual_seed(0)
    model, (images, labels) = Mobile(), digits()
    spread = torch.logspace(0, 3, 24)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)

    def stretched() -> dict[str, torch.Tensor]:
        return {
            "depthwise.weight": model.depthwise.weight * spread[:, None, None, None],
            "squeeze.weight": model.squeeze.weight / spread[:, None, None],
            "project.weight": model.project.weight / spread[:, None, None],
        }

    for _ in range(150):
        batch = torch.randint(1000, (48,))
        optimizer.zero_grad()
        scores = torch.func.functional_call(model, stretched(), images[batch])
        nn.functional.cross_entropy(scores, labels[batch]).backward()
        optimizer.step()
    model.load_state_dict(stretched(), strict=False)
    return model.eval()


def digit_samples(count: int = 200) -> list[tuple[torch.Tensor]]:
    return [(image[None],) for image in digits()[0][1000 : 1000 + count]]


class BoxesAndScores(nn.Module):
    """One output that joins boxes in 0..320 with a score in 0..1."""

    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.body = nn.Sequential(nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.ReLU())
        self.boxes, self.scores = nn.Conv2d(32, 4, 1), nn.Conv2d(32, 1, 1)
        with torch.no_grad():
            self.boxes.weight *= 2000
            self.boxes.bias.fill_(160)
            self.scores.weight *= 40

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        features = self.body(image)
        return torch.cat([self.boxes(features), self.scores(features).sigmoid()], 1)


class Detector(nn.Module):
    """A varying number of boxes, which it changes in place."""

    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.body = nn.Sequential(
            nn.Conv2d(1, 64, 3),
            nn.BatchNorm2d(64),
            nn.SiLU(),
            nn.Conv2d(64, 64, 3),
            nn.SiLU(),
            nn.Conv2d(64, 5, 1),
        )
        self.body[-1].weight.data *= 40

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        rows = self.body(image)[0].flatten(1).t().sigmoid()
        found = torch.cat([rows[:, :2], rows[:, :2] + rows[:, 2:4], rows[:, 4:]], 1)
        found = found[torchvision.ops.nms(found[:, :4], found[:, 4], 0.9)]
        found[:, :4] = found[:, :4].clamp(0, 1.5)
        return found


class Sentences(nn.Module):
    """An embedding of any number of tokens."""

    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.words = nn.Embedding(300, 64)
        self.mix = nn.Sequential(
            nn.LayerNorm(64), nn.Linear(64, 128), nn.GELU(), nn.Linear(128, 64, bias=False)
        )

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.mix(self.words(ids)).mean(1)


def sentences(count: int, seed: int) -> list[tuple[torch.Tensor]]:
    generator = torch.Generator().manual_seed(seed)
    return [(torch.randint(300, (1, 3 + index % 14), generator=generator),) for index in range(count)]
