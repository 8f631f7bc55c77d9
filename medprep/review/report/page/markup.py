"""HTML in which every string is text, unless `tag` made it."""

from collections.abc import Iterable
from html import escape
from typing import TypeAlias

_VOID = ("img", "meta", "input")


class Html(str):
    """Markup, which is not escaped again."""


Content: TypeAlias = "str | Iterable[Content]"


def tag(name: str, /, *children: Content, **attributes: object) -> Html:
    """`tag("p", "a < b", class_="note")`. An attribute that is None or False is left out."""
    opening = name + "".join(
        f' {key.rstrip("_").replace("_", "-")}="{"" if value is True else escape(str(value))}"'
        for key, value in attributes.items()
        if value is not None and value is not False
    )
    return Html(f"<{opening}>" if name in _VOID else f"<{opening}>{join(children)}</{name}>")


def join(content: Content) -> Html:
    if isinstance(content, Html):
        return content
    return Html(escape(content) if isinstance(content, str) else "".join(map(join, content)))


def prose(text: str) -> Html:
    """One of medprep's own sentences, with `code` between backticks."""
    return join(tag("code", part) if n % 2 else part for n, part in enumerate(text.split("`")))


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def card(title: str, explanation: str, *content: Content) -> Html:
    words = tag("p", prose(explanation)) if explanation else ""
    return tag("div", tag("h3", title), words, content, class_="card")
