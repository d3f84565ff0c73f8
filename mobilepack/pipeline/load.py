"""`mobilepack.load`: a bundle as a function."""

import os
import sys
from typing import Any, Self

import numpy as np

from mobilepack.bundle.folder import Bundle, open_bundle
from mobilepack.core.errors import MobilepackError, os_errors_explained
from mobilepack.core.signature import Tensors
from mobilepack.core.tree import Tree
from mobilepack.pipeline.running import Artifact


class Model:
    """Call it as the PyTorch model was called. It answers with torch tensors if given any, else with arrays."""

    def __init__(self, bundle: Bundle, threads: int = 1) -> None:
        self.bundle = bundle
        self._artifact = Artifact.of(bundle)
        self._session = self._artifact.session(threads)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        signature = self.bundle.record.signature
        given = _bind(signature.input_tree, args, kwargs)
        torch = sys.modules.get("torch")
        tensors = [name for name, value in given.items() if torch and isinstance(value, torch.Tensor)]
        arrays = {
            name: value.numpy(force=True) if name in tensors else np.asarray(value)
            for name, value in given.items()
        }
        outputs = self.run(arrays)
        if torch and tensors:
            outputs = {name: torch.from_numpy(array) for name, array in outputs.items()}
        return signature.output_tree.unflatten(outputs)

    def run(self, inputs: Tensors) -> Tensors:
        """From arrays to arrays, by their flat names."""
        return self._artifact.call(self._session, inputs)

    def close(self) -> None:
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@os_errors_explained()
def load(bundle: str | os.PathLike[str], threads: int = 1) -> Model:
    """Load a bundle, its hashes checked, in the very runtime version that it was built for."""
    return Model(open_bundle(os.fspath(bundle)), threads)


def _bind(tree: Tree, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    children = dict(zip(map(str, tree.keys), tree.children, strict=True))
    aliases = {child.name: key for key, child in children.items() if child.name}
    given = dict(zip(children, args, strict=False)) | {
        aliases.get(key, key): value for key, value in kwargs.items()
    }
    needed = {key for key, child in children.items() if child.names}
    if len(given) != len(args) + len(kwargs) or not needed <= set(given) <= set(children):
        raise MobilepackError(f"The bundle takes {list(children)}, by order or by name. Pass each once.")
    flat = {}
    for key, value in given.items():
        try:
            flat.update(children[key].flatten(value))
        except LookupError as error:
            raise MobilepackError(f"The input '{key}' is not as it was at build time: {error}.") from None
    return flat
