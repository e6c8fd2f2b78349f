"""Local copies of what lies elsewhere, and the names by which the user knows it."""

ALIASES: dict[str, str] = {}  # by the start of a local path: the start of a URL, or a name on the hub


def as_given(text: str) -> str:
    """With each copy's path turned into its original's."""
    for local, original in [*ALIASES.items()]:
        text = text.replace(local, original)
    return text
