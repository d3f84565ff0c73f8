from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mobilepack.cli.common import Json, print_json


def command(
    model: Annotated[str, Argument(help="As `mobilepack build` takes it.")],
    platform: Annotated[str, Option(help="android, ios or jetson.")] = "android",
    samples: Annotated[Path | None, Option(help="A folder of photos or .npz files, or a text file.")] = None,
    weights: Annotated[Path | None, Option(help="A checkpoint to load into the model.")] = None,
    out: Annotated[Path, Option("--out", "-o", help="The file to write.")] = Path("mobilepack.toml"),
    json: Json = False,
) -> None:
    """Write a commented mobilepack.toml for a model."""
    from mobilepack.pipeline.init import init

    path = init(model, platform=platform, samples=samples, weights=weights, out=out)
    if json:
        print_json({"config": str(path)})
    else:
        print(f"Wrote {path}. Read it through, then run: mobilepack build")
