"""The route `script`: the TorchScript compiler, which keeps Python's loops and branches."""

from typing import Any

import torch

from mobilepack.capture.proof import prove, tensors
from mobilepack.core.errors import ConversionFailed
from mobilepack.core.model import Captured, Subject
from mobilepack.core.tree import Tree
from mobilepack.source import torchscript


def capture(subject: Subject, flat: Any) -> Captured:
    # Wrapped anew, since a frozen module does not know its own type.
    model = torch.jit._recursive.wrap_cpp_module(torchscript.script(flat.model)._c)
    source = _forward_source(flat, model.forward.schema.returns[0].type)

    class Flat(torch.jit.ScriptModule):  # local, since `define` adds the method to the class
        def __init__(self) -> None:
            super().__init__()
            self.model = model
            self.pixels = flat.pixels
            self.define(source)

    script = Flat().eval()
    prove(script, subject.signature, subject.cases, subject.tolerance)
    return Captured("script", subject.signature, tensors(subject.cases[0].inputs), script=script)


def _forward_source(flat: Any, returned: Any) -> str:
    names, tree = flat.input_names, flat.input_tree
    values = {name: name for name in names}
    if flat.pixels is not None:
        values[names[0]] = f"self.pixels({names[0]})"
    arguments = [
        ("" if index < flat.positional else f"{key}=") + _nested(child, values)
        for index, (key, child) in enumerate(zip(tree.keys, tree.children, strict=True))
    ]
    outputs = _leaves(flat.output_tree, returned, "_answer")
    if outputs is None and isinstance(returned, torch.TupleType):
        # A scripted model has one return type for training and inference, so some give (losses, answer).
        for index, element in enumerate(returned.elements()):
            outputs = _leaves(flat.output_tree, element, f"_answer[{index}]") or outputs
    if outputs is None:
        raise ConversionFailed(
            f"Scripted, the model returns {returned}, which is not what it returns in Python."
        )
    return (
        f"def forward(self, {', '.join(names)}):\n"
        f"    _answer = self.model({', '.join(arguments)})\n"
        f"    return ({', '.join(outputs)},)\n"
    )


def _nested(tree: Tree, values: dict[str, str]) -> str:
    if tree.name:
        return values[tree.name]
    items = [_nested(child, values) for child in tree.children]
    match tree.kind:
        case "constant":
            return repr(tree.value)
        case "list":
            return f"[{', '.join(items)}]"
        case "dict":
            return (
                "{" + ", ".join(f"{key!r}: {item}" for key, item in zip(tree.keys, items, strict=True)) + "}"
            )
    return f"({''.join(f'{item}, ' for item in items)})"


def _leaves(tree: Tree, type: Any, value: str) -> list[str] | None:
    """An expression for each tensor of the tree, or None if a value of this type cannot nest that way."""
    if not tree.names:
        return []
    if isinstance(type, torch.OptionalType):
        return _leaves(tree, type.getElementType(), f"torch.jit._unwrap_optional({value})")
    if tree.name:
        return [value] if isinstance(type, torch.TensorType) else None
    count = len(tree.children)
    keys: Any = range(count)
    if isinstance(type, torch.DictType) and tree.kind == "dict":
        keys, types = tree.keys, [type.getValueType()] * count
    elif isinstance(type, torch.ListType) and tree.kind != "dict":
        types = [type.getElementType()] * count
    elif isinstance(type, torch.TupleType) and tree.kind != "dict" and len(type.elements()) == count:
        types = type.elements()
    else:
        return None
    found = []
    for key, child, element in zip(keys, tree.children, types, strict=True):
        if (leaves := _leaves(child, element, f"{value}[{key!r}]")) is None:
            return None
        found += leaves
    return found
