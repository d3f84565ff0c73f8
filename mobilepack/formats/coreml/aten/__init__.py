"""Exported programs to MIL.

coremltools' own converter for them is tested only up to torch 2.7, and has no branches, loops or arithmetic on
sizes. Here torch decomposes a program into few operators, and each of those has a short rule.
"""
