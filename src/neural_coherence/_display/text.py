"""Labelled facts, for a terminal and for a notebook."""

from collections.abc import Iterable, Sequence
from html import escape

Facts = Iterable[tuple[str, str]]  # a fact without text is not shown

_CELL = 'style="text-align: left; vertical-align: top; overflow-wrap: anywhere"'


class Printable:
    """A result that prints as its facts."""

    def facts(self) -> Facts:
        raise NotImplementedError

    def __str__(self) -> str:
        return as_text(self.facts())

    def _repr_html_(self) -> str:
        return as_html(self.facts())


def one_line(name: str) -> str:
    """A file or layer name must not steer the terminal, nor start a line of its own."""
    return name if name.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in name)


def printable(message: str) -> str:
    """`one_line` for a message whose line breaks are meant."""
    return "\n".join(map(one_line, message.split("\n")))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def first_of(items: Sequence[str], count: int) -> str:
    return ", ".join(items[:count]) + ", ..." * (len(items) > count)


def as_text(facts: Facts) -> str:
    return "\n".join(f"{label:<11}{one_line(text)}" for label, text in facts if text)


def as_html(facts: Facts) -> str:
    return html_table((label, text) for label, text in facts if text)


def html_table(rows: Iterable[Iterable[str]], columns: Iterable[str] = ()) -> str:
    def row(tag: str, cells: Iterable[str]) -> str:
        return "<tr>" + "".join(f"<{tag} {_CELL}>{escape(one_line(x))}</{tag}>" for x in cells) + "</tr>"

    head = f"<thead>{row('th', columns)}</thead>" if columns else ""
    # The classes keep a notebook from reading the text between two dollar signs as a formula.
    body = "".join(row("td", cells) for cells in rows)
    return f'<table class="tex2jax_ignore mathjax_ignore">{head}<tbody>{body}</tbody></table>'
