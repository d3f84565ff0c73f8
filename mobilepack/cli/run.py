from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mobilepack.cli.common import Json, print_json, showing_progress

_SHOWN_VALUES = 4096


def command(
    bundle: Path,
    input: Annotated[str, Argument(help="A photo, an .npz file, or a sentence.")],
    top: Annotated[int, Option(min=1, help="How many classes to list.")] = 5,
    threshold: Annotated[float, Option(help="The least score of a detection to list.")] = 0.3,
    draw: Annotated[Path | None, Option(help="Write the photo here, with its boxes or masks.")] = None,
    out: Annotated[Path | None, Option("--out", "-o", help="Write the outputs to this .npz file.")] = None,
    json: Json = False,
) -> None:
    """Run one photo, sentence or .npz through a bundle."""
    from mobilepack.pipeline.run import run

    with showing_progress():
        result = run(bundle, input, top=top, threshold=threshold, draw=draw, out=out)
    if json:
        outputs = {
            name: {
                "dtype": a.dtype.name,
                "shape": a.shape,
                "values": a.tolist() if a.size <= _SHOWN_VALUES else None,
            }
            for name, a in result.outputs.items()
        }
        print_json(
            {"place": result.place, "top": result.top, "detections": result.detections, "outputs": outputs}
        )
        return
    for score in result.top or ():
        print(f"{score.score:6.1%}  {score.label}")
    for found in result.detections or ():
        print(f"{found.score:6.1%}  {found.label}  at {', '.join(f'{edge:.0f}' for edge in found.box)}")
    if result.detections == []:
        print(f"Nothing was found with a score of {threshold} or more.")
    elif not result.top and not result.detections:
        for name, array in result.outputs.items():
            values = " ".join(f"{value:.4g}" for value in array.ravel()[:8]) + " ..." * (array.size > 8)
            print(f"{name}  {array.dtype} {list(array.shape)}  {values}")
    if result.place == "evaluated":
        print("The saved program was evaluated: its own runtime does not run on this system.")
