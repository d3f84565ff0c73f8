"""Turning a model into a graph that a format can write, and saying why when that fails."""
