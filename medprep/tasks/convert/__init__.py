"""`medprep convert`. Its way: `run` -> `session` or `units` -> a worker -> `finishing`."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from medprep.tasks.convert.entry import convert as convert


def __getattr__(name: str) -> Any:
    # On first use, because workers import this package too, and need none of the parent's half.
    if name != "convert":
        raise AttributeError(name)
    from medprep.tasks.convert.entry import convert

    return convert
