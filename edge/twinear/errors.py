"""The one error family: every failure that a user can cause names its cause and its remedy."""

from collections.abc import Iterable


class TwinearError(Exception):
    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return printable(f"{self.cause}. {self.remedy}.")


class AudioError(TwinearError):
    """A file or an array that cannot be read as sound."""


class ModelError(TwinearError):
    """A model file that cannot be used."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A remedy for a misspelt name."""
    import difflib  # takes a millisecond of every start otherwise

    by_lower_case = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    if close:
        return f"The nearest name is {by_lower_case[close[0]]!r}"
    return "Use one of: " + ", ".join(by_lower_case.values())


def printable(text: str) -> str:
    """Escapes line breaks and terminal controls, which file and class names may hold."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
