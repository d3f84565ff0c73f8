"""Models, checkpoints, samples and preprocessing; the reference outputs."""
