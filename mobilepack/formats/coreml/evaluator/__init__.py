"""Evaluates a saved ML Program in NumPy, where there is no Core ML. It stands alone, as runners do."""
