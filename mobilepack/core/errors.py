"""The errors that users see. Each message names the cause and the next step."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class MobilepackError(Exception):
    """Bad input or a missing tool. The root of every expected failure."""

    exit_status = 2
    status = "error"
    """The word for it in `--json` output."""


class CheckFailed(MobilepackError):
    """A check ran, and what it checked is wrong."""

    exit_status = 1
    status = "failed"


class NotRun(MobilepackError):
    """A check was due and could not run."""

    status = "not run"


class ConversionFailed(MobilepackError):
    """One route into one format failed. Another route may still work."""


class RuntimeFailed(CheckFailed):
    """A runtime refused, or crashed on, the file that it was given."""


def from_os_error(error: OSError) -> MobilepackError:
    return MobilepackError(f"{error}. Check the path, its permissions and the free space, then try again.")


@contextmanager
def os_errors_explained() -> Iterator[None]:
    """For the public functions, whose callers catch only MobilepackError."""
    try:
        yield
    except OSError as error:
        raise from_os_error(error) from error


def joined(errors: Sequence[MobilepackError]) -> MobilepackError | None:
    """Several errors as one. A failed check decides the exit status."""
    if len(errors) < 2:
        return errors[0] if errors else None
    return type(min(errors, key=lambda error: error.exit_status))("\n\n".join(map(str, errors)))


def summarize(error: BaseException, lines: int = 3, width: int = 300) -> str:
    """The first lines of the innermost cause: converters wrap the one useful line in pages of advice."""
    while error.__cause__ is not None and not isinstance(error, MobilepackError):
        error = error.__cause__
    if isinstance(error, MobilepackError):
        return str(error)
    text = [line.strip()[:width] for line in str(error).splitlines() if line.strip()]
    return f"{type(error).__name__}: " + "\n".join(text[:lines])
