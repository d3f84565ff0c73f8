from pathlib import Path
from typing import Annotated

from typer import Option

from mobilepack.cli.common import Json, print_json


def command(
    bundles: list[Path],
    out: Annotated[Path | None, Option("--out", "-o", help="Also write the manifest to this file.")] = None,
    json: Json = False,
) -> None:
    """Print the merged selective-op manifest of some bundles."""
    from mobilepack.pipeline.ops import ops

    manifest = ops(bundles, out=out)
    if json:
        print_json(manifest)
    else:
        print(manifest, end="")
