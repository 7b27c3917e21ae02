"""The one exception that users are meant to see."""


class EvokerError(Exception):
    """A problem with the input. The message names the cause and fits on one line."""


def first_line(error: BaseException) -> str:
    """The gist of another library's exception, to quote in one of ours."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
