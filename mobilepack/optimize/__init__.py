"""Deciding, once and on the PyTorch graph, how a model is quantized. docs/optimize.md explains the method."""
