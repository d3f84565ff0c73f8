from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mobilepack.cli.common import Json, console, finish, print_json
from mobilepack.core.errors import MobilepackError


def command(
    path: Annotated[
        Path, Argument(metavar="APP_OR_BUNDLE", help="An APK, AAB, AAR, IPA, .app, library or bundle.")
    ],
    baseline: Annotated[Path | None, Option(help="An earlier build, to show what changed.")] = None,
    budget: Annotated[
        str | None, Option(help="Exit with 1 if the download is larger than this, such as 20MB.")
    ] = None,
    runtime: Annotated[
        Path | None, Option(help="A folder from `mobilepack runtime`, to measure its saving.")
    ] = None,
    exact: Annotated[
        bool, Option("--exact", help="Deflate every uncompressed file whole, however large.")
    ] = False,
    html: Annotated[Path | None, Option(help="Also write the report as a web page, to this file.")] = None,
    markdown: Annotated[bool, Option("--markdown", help="Print Markdown, for a pull request.")] = False,
    json: Json = False,
) -> None:
    """Weigh an app, a library or a bundle, and find its problems and savings."""
    from mobilepack.pipeline.size import SizeFailed, size

    if json and markdown:
        raise MobilepackError("--json and --markdown both print on standard output. Give one of them.")
    error = None
    try:
        report = size(path, baseline, budget, runtime=runtime, exact=exact, html=html)
    except SizeFailed as failure:
        report, error = failure.report, failure
    if json:
        print_json(report)
    elif markdown:
        from mobilepack.report.markdown import size as as_markdown

        print(as_markdown(report), end="")
    else:
        from mobilepack.cli.weights import show_size

        show_size(console(), report)
    finish(error)
