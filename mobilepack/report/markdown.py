"""A size report as Markdown, for a pull request."""

import re
from collections.abc import Iterator

from mobilepack.report import tables
from mobilepack.sizing.results import Finding, SizeReport
from mobilepack.sizing.units import printable, readable

# All that Markdown, HTML or a forge acts on. An underscore inside a word does nothing.
_ACTIVE = re.compile(r"[\\`*\[\]<>|&~@$]|:(?=\S)|(?<![^\W_])_|_(?![^\W_])")


def size(report: SizeReport) -> str:
    return "\n".join(_lines(report)) + "\n"


def _text(text: str) -> str:
    return _ACTIVE.sub(lambda match: f"&#{ord(match[0])};", printable(text))


def _name(name: str) -> str:
    """Inside `code`, forges make no links and mention nobody."""
    return f"<code>{_text(name)}</code>"


def _finding(label: str, finding: Finding) -> Iterator[str]:
    # The message's own backticks mark commands, and names from the app come only in `files`.
    parts = finding.message.split("`")
    yield f"- **{label}** " + "".join(_name(part) if n % 2 else _text(part) for n, part in enumerate(parts))
    names, more = tables.some_files(finding)
    yield from (f"  - {_name(name)}" for name in names)
    yield from [f"  - {more}"] if more else []


def _table(table: tables.Table) -> Iterator[str]:
    title = f"{table.title} {_name(table.subject)}" if table.subject else table.title
    yield f"<details><summary>{title}</summary>\n" if table.detail else f"#### {title}\n"
    yield f"| {' | '.join(table.headers)} |"
    yield "|" + "---|" * table.texts + "--:|" * (len(table.headers) - table.texts)
    for first, *rest in table.rows:
        yield f"| {' | '.join([_name(first) if table.named else _text(first), *map(_text, rest)])} |"
    yield "\n</details>\n" if table.detail else ""


def _lines(report: SizeReport) -> Iterator[str]:
    yield f"### Size check {report.status}: {_name(report.path)}\n\n{_text(tables.headline(report))}\n"
    if report.problems:
        yield "#### Problems\n"
        for problem in report.problems:
            yield from _finding("Fails." if problem.fails else "Warning.", problem)
        yield ""
    for table in (tables.split_table(report), *tables.outlook_table(report), *tables.diff_tables(report)):
        yield from _table(table)
    if report.savings:
        yield "#### Savings\n"
        for saving in report.savings:
            yield from _finding(f"{readable(saving.download_bytes)}, {saving.basis}.", saving)
        yield ""
    for table in tables.content_tables(report):
        yield from _table(table)
    yield from tables.footnotes(report)
