"""Small models that several test files use."""

import torch
from torch import nn


def trained_like(model):
    """Batch norm with its default statistics hides a wrong fold."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            module.running_mean.normal_(0, 0.5)
            module.running_var.uniform_(0.5, 2)
            module.weight.data.uniform_(0.5, 1.5)
            module.bias.data.normal_(0, 0.5)
    return model


class Small(nn.Module):
    def __init__(self, classes=5, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.stem = nn.Conv2d(3, 6, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(6)
        self.act = nn.ReLU()
        self.drop = nn.Dropout(0.5)
        self.head = nn.Linear(6 * 4 * 4, classes)
        trained_like(self)

    def forward(self, image):
        features = nn.functional.avg_pool2d(self.act(self.norm(self.stem(image))), 2)
        return self.head(self.drop(features.flatten(1)))


def images(count=2, seed=1):
    generator = torch.Generator().manual_seed(seed)
    return [(torch.randn(1, 3, 8, 8, generator=generator),) for _ in range(count)]
