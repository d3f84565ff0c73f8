"""Removing the channels that structured pruning left with all-zero weights.

Such a channel still holds a constant, from its bias and the batch norm after it. The constant goes into the
next layer's bias. Where that layer pads with zeros, a bias would be wrong at the border, so one of the
channels stays to carry the constants of all.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import Node

from mobilepack.capture.proof import tensors
from mobilepack.core.model import Subject

_MIXERS = {"conv1d", "conv2d", "conv3d", "linear"}
_ACTIVATIONS = {
    *("relu", "relu6", "hardtanh", "leaky_relu", "elu", "selu", "gelu", "silu", "mish", "sigmoid", "tanh"),
    *("hardswish", "hardsigmoid", "softplus", "dropout", "feature_dropout", "clone", "contiguous"),
}
_POOLS = {f"{kind}_pool{rank}d" for kind in ("max", "avg", "adaptive_avg") for rank in (1, 2, 3)}


@dataclass
class _Group:
    """All that one layer's output channels touch."""

    producer: Any
    between: list[Any] = field(default_factory=list)
    """Batch norms and depthwise convolutions, which have weights for each channel."""
    consumers: list[tuple[Any, Tensor]] = field(default_factory=list)
    """Each with the constant that it gets from each channel; NaN where that is no constant."""


def remove_dead(subject: Subject, model: nn.Module, still_right: Callable[[], bool]) -> int:
    """Returns how many channels went."""
    layers: list[Any] = [m for m in model.modules() if isinstance(m, nn.Linear | nn.modules.conv._ConvNd)]
    if not any(_has_zero_slice(layer.weight) for layer in layers if isinstance(layer.weight, Tensor)):
        return 0
    graph = _graph(model, subject)
    # The second try spares the layers before a .view(), whose size the model may have spelled out.
    for views in (True, False):
        graph.follows_views = views
        saved = [(module, _attributes(module)) for module in model.modules()]
        with torch.no_grad():
            removed = sum(_shrink(group) for node in graph.nodes if (group := graph.group(node)))
        if not removed or still_right():
            return removed
        for module, attributes in saved:
            vars(module).update(attributes)
    return 0


def _has_zero_slice(weight: Tensor) -> bool:
    # Looking at one row and one column first keeps this free for a model that was never pruned.
    rows, columns = (
        weight[:, 0].reshape(len(weight), -1)[:, 0] == 0,
        weight[0].reshape(weight.shape[1], -1)[:, 0] == 0,
    )
    return bool((rows.any() and _zero(weight, 0).any()) or (columns.any() and _zero(weight, 1).any()))


def _zero(weight: Tensor, axis: int) -> Tensor:
    return ~weight.any(dim=[other for other in range(weight.dim()) if other != axis])


def _attributes(module: nn.Module) -> dict[str, Any]:
    return {**vars(module), "_parameters": dict(module._parameters), "_buffers": dict(module._buffers)}


def _graph(model: nn.Module, subject: Subject) -> "_Graph":
    from mobilepack.capture import rewrites

    try:
        with torch.no_grad(), rewrites.applied(model):
            program = torch.export.export(model, tensors(subject.cases[0].inputs), strict=False)
    except Exception:  # the export route reports why; here it only means that no channel is known to be safe
        return _Graph(model, [], {})
    signature = program.graph_signature
    return _Graph(
        model, list(program.graph.nodes), {**signature.inputs_to_parameters, **signature.inputs_to_buffers}
    )


class _Graph:
    def __init__(self, model: nn.Module, nodes: list[Node], paths: dict[str, str]) -> None:
        self.model, self.nodes, self.paths = model, nodes, paths
        self.follows_views = True
        self.uses = Counter(id(weight) for _, weight in model.named_parameters(remove_duplicate=False))

    def group(self, node: Node) -> _Group | None:
        layer = self._owner(node, 1) if _name(node) in _MIXERS else None
        if layer is None or getattr(layer, "groups", 1) != 1:
            return None
        bias = layer.bias if layer.bias is not None else torch.zeros(len(layer.weight))
        group = _Group(layer)
        axis = node.meta["val"].dim() - layer.weight.dim() + 1
        return (
            group
            if self._follow(node, axis, torch.where(_zero(layer.weight, 0), bias, torch.nan), group)
            else None
        )

    def _follow(self, source: Node, axis: int, constant: Tensor, group: _Group) -> bool:
        """Whether every use of these channels, which lie along `axis`, can do without some."""
        for node in source.users:
            name, value, shape = _name(node), constant, source.meta["val"].shape
            if node.args[0] is not source or node.args.count(source) > 1:
                return False
            if name in _MIXERS:
                layer = self._owner(node, 1)
                if layer is None or axis != len(shape) - layer.weight.dim() + 1:
                    return False
                if getattr(layer, "groups", 1) == 1:
                    group.consumers.append((layer, constant))
                    continue
                if not layer.groups == layer.in_channels == layer.out_channels:
                    return False
                group.between.append(layer)
                value = _through_depthwise(layer, constant)
            elif (
                name == "batch_norm"
                and (axis, shape[1]) == (1, len(constant))
                and (norm := self._owner(node, 3))
            ):
                group.between.append(norm)
                value = nn.functional.batch_norm(
                    constant[None], norm.running_mean, norm.running_var, norm.weight, norm.bias, eps=norm.eps
                )[0]
            elif name in _ACTIVATIONS and len(node.all_input_nodes) == 1:
                if (
                    _name(node) != _raw_name(node) and len(source.users) > 1
                ):  # in place, and others may see it
                    return False
                value = node.target(constant.clone(), *node.args[1:], **node.kwargs)  # type: ignore[operator]
            elif not _keeps_channels(node, shape, axis) or (
                name in ("view", "reshape") and not self.follows_views
            ):
                return False
            if not self._follow(node, axis, value, group):
                return False
        return True

    def _owner(self, node: Node, argument: int) -> Any:
        """The plain layer whose tensor this argument is, if nothing else uses the layer's tensors."""
        tensor = node.args[argument]
        if not isinstance(tensor, Node) or tensor.name not in self.paths or len(tensor.users) > 1:
            return None
        path, _, attribute = self.paths[tensor.name].rpartition(".")
        layer = self.model.get_submodule(path)
        kinds = nn.Linear | nn.modules.conv._ConvNd | nn.modules.batchnorm._BatchNorm
        shared = any(self.uses[id(weight)] > 1 for weight in layer.parameters(recurse=False))
        return (
            layer
            if isinstance(layer, kinds) and attribute in ("weight", "running_mean") and not shared
            else None
        )


def _raw_name(node: Node) -> str:
    return str(getattr(node.target, "_opname", node.op))


def _name(node: Node) -> str:
    return _raw_name(node).removesuffix("_")


def _keeps_channels(node: Node, shape: torch.Size, axis: int) -> bool:
    """Whether the node leaves each constant channel that constant, in one piece, along the same axis."""
    name, args = _name(node), node.args
    if name in _POOLS:
        padding: Any = args[3] if name.startswith("avg") and len(args) > 3 else ()
        return axis == len(shape) - 1 - int(name[-2]) and not any(padding)
    if name == "mean" and len(args) > 1 and isinstance(args[1], list):
        return all(dim % len(shape) > axis for dim in args[1])
    if name in ("flatten", "view", "reshape"):
        return axis == 1 and tuple(node.meta["val"].shape) == (shape[0], shape[1:].numel())
    return False


def _pads(layer: Any) -> bool:
    return (
        getattr(layer, "padding", "valid") != "valid" and any(layer.padding) and layer.padding_mode == "zeros"
    )


def _through_depthwise(layer: Any, constant: Tensor) -> Tensor:
    passed = constant * layer.weight.flatten(1).sum(1)
    if _pads(layer):
        passed = torch.where(constant == 0, passed, torch.nan)
    passed = torch.where(_zero(layer.weight, 0), 0.0, passed)
    return passed if layer.bias is None else passed + layer.bias


def _by_channel(layer: Any, channels: int) -> Tensor:
    """The weight as outputs x channels x the rest, be the rest a kernel or a flattened map."""
    weight: Tensor = layer.weight.reshape(len(layer.weight), channels, -1)
    return weight


def _shrink(group: _Group) -> int:
    channels = len(group.producer.weight)
    dead = torch.ones(channels, dtype=torch.bool)
    for layer, constant in group.consumers:
        dead &= ~constant.isnan() | _zero(_by_channel(layer, channels), 1)
    keep, carriers = ~dead, []
    for layer, constant in group.consumers:
        strength = torch.where(dead, constant.nan_to_num().abs(), 0.0)
        carriers.append(int(strength.argmax()) if _pads(layer) and strength.any() else None)
    keep[[carrier for carrier in carriers if carrier is not None]] = True
    keep[0] |= not keep.any()
    if keep.all() or not group.consumers:
        return 0

    for (layer, constant), carrier in zip(group.consumers, carriers, strict=True):
        weight = _by_channel(layer, channels).clone()
        lost = (weight[:, ~keep] * constant.nan_to_num()[~keep, None]).sum(1)
        if carrier is not None:
            weight[:, carrier] += lost / constant[carrier]
        elif lost.any():
            layer.bias = nn.Parameter(lost.sum(1) + (0 if layer.bias is None else layer.bias))
        layer.weight = nn.Parameter(weight[:, keep].reshape(len(weight), -1, *layer.weight.shape[2:]))
        setattr(
            layer, "in_features" if isinstance(layer, nn.Linear) else "in_channels", layer.weight.shape[1]
        )
    for layer in (group.producer, *group.between):
        for name in ("weight", "bias", "running_mean", "running_var"):
            if (tensor := getattr(layer, name, None)) is not None:
                setattr(
                    layer,
                    name,
                    nn.Parameter(tensor[keep]) if isinstance(tensor, nn.Parameter) else tensor[keep],
                )
        depthwise = () if layer is group.producer else ("in_channels", "groups")
        for name in ("out_features", "out_channels", "num_features", *depthwise):
            if hasattr(layer, name):
                setattr(layer, name, int(keep.sum()))
    return int((~keep).sum())
