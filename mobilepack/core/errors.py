"""The errors that users see. Each message names the cause and the next step."""


class MobilepackError(Exception):
    """Bad input or a missing tool. The root of every expected failure."""

    exit_status = 2


class CheckFailed(MobilepackError):
    """A check ran, and what it checked is wrong."""

    exit_status = 1


class NotRun(MobilepackError):
    """A check was due and could not run."""


class ConversionFailed(MobilepackError):
    """One route into one format failed. Another route may still work."""


class RuntimeFailed(CheckFailed):
    """A runtime refused, or crashed on, the file that it was given."""


def summarize(error: BaseException, lines: int = 3, width: int = 300) -> str:
    """The first lines of the innermost cause: converters wrap the one useful line in pages of advice."""
    while error.__cause__ is not None and not isinstance(error, MobilepackError):
        error = error.__cause__
    if isinstance(error, MobilepackError):
        return str(error)
    text = [line.strip()[:width] for line in str(error).splitlines() if line.strip()]
    return f"{type(error).__name__}: " + "\n".join(text[:lines])
