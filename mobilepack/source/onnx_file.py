"""An .onnx file as MODEL. It is its own reference: ONNX Runtime runs it with no optimization."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime

from mobilepack.core.errors import MobilepackError, summarize
from mobilepack.core.model import Subject
from mobilepack.core.signature import Tensors
from mobilepack.core.tree import Tree, describe, identifier
from mobilepack.source.cases import make_cases
from mobilepack.source.declared import Declared, Dynamic
from mobilepack.source.interface import Interface
from mobilepack.source.loaded import Loaded
from mobilepack.source.parameters import Parameters

_TYPES = {"float": "float32", "double": "float64"}


class OnnxFile:
    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            self._session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        except Exception as error:
            raise MobilepackError(
                f"ONNX Runtime {onnxruntime.__version__} cannot load {path}: {summarize(error)}\n"
                "If its weights are in a second file, keep that beside it. Otherwise export it again."
            ) from None
        self._path = path
        self._inputs = [node.name for node in self._session.get_inputs()]
        taken: set[str] = set()
        names = tuple(identifier(name, taken, "input") for name in self._inputs)
        self.parameters = Parameters(names, names)

    def described(self, loaded: Loaded) -> Loaded:
        def axis(size: int | str | None) -> int | Dynamic:
            return (
                size
                if isinstance(size, int) and size > 0
                else Dynamic(identifier(size, set(), "axis") if isinstance(size, str) else None)
            )

        declared = []
        for name, node in zip(self.parameters.names, self._session.get_inputs(), strict=True):
            dtype = node.type.removeprefix("tensor(").removesuffix(")")
            declared.append(Declared(name, tuple(map(axis, node.shape)), _TYPES.get(dtype, dtype)))
        return replace(loaded, declared=tuple(declared))

    def subject(self, interface: Interface, tolerance: float) -> Subject:
        if interface.image:
            raise MobilepackError(
                "Preprocessing cannot be put inside an .onnx file. Pass .npz samples, or build from the PyTorch model."
            )
        taken = {spec.name for spec in interface.specs}
        names = [identifier(node.name, taken, "output") for node in self._session.get_outputs()]
        leaves = describe({name: np.empty(0) for name in names}, "output", set()).children
        tree = leaves[0] if len(leaves) == 1 else Tree(kind="tuple", children=leaves)

        def run(inputs: Tensors) -> Tensors:
            outputs = self._session.run(None, dict(zip(self._inputs, inputs.values(), strict=True)))
            return dict(zip(names, outputs, strict=True))

        signature, cases = make_cases(run, lambda: tree, interface)
        return Subject(signature, cases, None, onnx=self._path, tolerance=tolerance)
