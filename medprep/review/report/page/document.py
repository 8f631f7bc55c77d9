"""The page around the sections: one file that can load nothing from anywhere."""

from base64 import b64encode
from collections.abc import Mapping
from hashlib import sha256
from importlib import resources

from medprep.review.report.page.markup import Content, Html, prose, tag


def document(
    title: str, verdict: str, figures: Mapping[str, int], sections: Mapping[str, Content]
) -> str:
    style, script = _asset("report.css"), _asset("report.js")
    policy = f"default-src 'none'; img-src data:; style-src {_hash(style)}; "
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag(
            "meta",
            http_equiv="Content-Security-Policy",
            content=f"{policy}script-src {_hash(script)}",
        ),
        tag("title", title),
        tag("style", style),
    )
    counts = (tag("div", tag("dt", name), tag("dd", f"{n:,}")) for name, n in figures.items())
    links = (tag("a", name, href=f"#{_anchor(name)}") for name in sections)
    parts = (
        tag("section", tag("h2", name), content, id=_anchor(name))
        for name, content in sections.items()
    )
    body = tag(
        "body",
        tag("header", tag("h1", title), tag("p", verdict), tag("dl", counts, class_="figures")),
        tag("nav", tag("div", links)),
        tag("main", parts),
        _basket(),
        tag("script", script),
    )
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"


def _basket() -> Html:
    """The bar that appears once a file is marked."""
    return tag(
        "div",
        tag("span", tag("b", id="basket-count"), prose(" for `medprep convert --exclude`")),
        tag("a", "Save exclude.txt", id="basket-save", download="exclude.txt"),
        tag("button", "Clear", id="basket-clear"),
        id="basket",
        hidden=True,
    )


def _asset(name: str) -> Html:
    return Html((resources.files(__package__) / name).read_text("utf-8"))


def _hash(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"


def _anchor(name: str) -> str:
    return name.lower().replace(" ", "-")
