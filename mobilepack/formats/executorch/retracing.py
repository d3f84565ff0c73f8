"""Sparing ExecuTorch the retraces that change nothing.

Most of its twenty or so XNNPACK passes end by tracing the whole graph again to refresh its shapes, even when
they found nothing to do. That is about half of a conversion.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

from executorch.exir.pass_base import ExportPass, PassResult
from torch.fx import GraphModule
from torch.fx.node import map_arg

_HOOKS = ("placeholder", "output", "on_attr")


@contextmanager
def idle_retraces_skipped() -> Iterator[None]:
    retrace = ExportPass.call
    last: list[Any] = [None, None]

    def call(self: Any, module: GraphModule) -> Any:
        if _only_retraces(type(self)) and _state(module) == last[0]:
            return PassResult(module, True)
        result = retrace(self, module)
        # The state holds ids, so their objects are kept alive beside it.
        last[:] = (
            _state(result.graph_module),
            [(n, n.meta.get("val")) for n in result.graph_module.graph.nodes],
        )
        return result

    with mock.patch.object(ExportPass, "call", call):
        yield


def _only_retraces(kind: type) -> bool:
    """Whether a pass leaves each node as it is while tracing."""
    hooks = [name for name in dir(ExportPass) if name.startswith("call_") or name in _HOOKS]
    return all(getattr(kind, name) is getattr(ExportPass, name) for name in hooks)


def _state(module: GraphModule) -> list[object]:
    return [
        (id(node), id(node.target), id(node.meta.get("val")), repr(map_arg((node.args, node.kwargs), id)))
        for node in module.graph.nodes
    ]
