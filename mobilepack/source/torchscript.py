"""TorchScript's entry points. torch 2.16 no longer lists them in `torch.jit`, yet the phone runtimes need them."""

from torch.jit._freeze import freeze
from torch.jit._script import script
from torch.jit._serialization import load, save
from torch.jit._trace import trace

__all__ = ["freeze", "load", "save", "script", "trace"]
