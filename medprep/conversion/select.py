"""The first step of a run: which sources it converts, and with which boxes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, NamedTuple

from medprep.conversion.dispatch import Boxes, Dispatcher
from medprep.conversion.exclusions import Exclusions
from medprep.conversion.inputs import refuse_no_images
from medprep.conversion.options import ConvertOptions
from medprep.conversion.refusals import refuse_another_tree
from medprep.conversion.stack_plan import refuse_nine_channels
from medprep.conversion.subsets import first_images, partial_series, spread_sample
from medprep.options import Keyword
from medprep.sources.tree import Source

if TYPE_CHECKING:
    from medprep.conversion.crop_table import CropTable


@dataclass(frozen=True, kw_only=True)
class RunOptions(ConvertOptions):
    """The options of `convert`, with the lists that they name read."""

    exclusions: Annotated[Exclusions, Keyword("What `exclude` lists.")]
    crop_table: Annotated["CropTable | None", Keyword("The boxes of `crop`.")]


class Selection(NamedTuple):
    """The sources that a run converts. Where no header is needed first, they are still a walk."""

    sources: Iterable[Source]
    boxes: Boxes
    partial: list[str]  # the series that it cuts short


def select(
    dispatcher: Dispatcher,
    options: RunOptions,
    found: Iterable[Source],
    whole_tree: list[str] | None = None,
) -> Selection:
    """Return what there is to convert, or refuse the run.

    If `found` is only a share of the tree, it need hold no image, and `whole_tree` has the names
    against which a `--crop` table is joined.
    """
    recipe = dispatcher.request.recipe
    listed = list(found) if recipe.needs_stacks else []
    sources: Iterable[Source] = dispatcher.admit(listed or found, options.exclusions)
    sources = refuse_another_tree(dispatcher, sources, options.src)
    if options.limit:
        sources = first_images(dispatcher, sources, options.limit)
    if options.sample:
        sources = spread_sample(dispatcher, list(sources), options.sample)
        dispatcher.sources = [(source.name, source.path) for source in sources]
    is_subset = bool(options.limit or options.sample)
    if not is_subset and (recipe.needs_stacks or options.crop_table or options.dry_run):
        dispatcher.read_headers(sources := list(sources))
    elif not is_subset and whole_tree is None:
        sources = dispatcher.read_to_first_image(sources)
    if whole_tree is None:
        refuse_no_images(dispatcher.planner, dispatcher.names, options.src)
    boxes: Boxes = {}
    if options.crop_table:
        names, is_partial = whole_tree or dispatcher.names, is_subset or whole_tree is not None
        boxes = options.crop_table.boxes_of(dispatcher.planner, options.src, names, is_partial)
    if not recipe.needs_stacks:
        return Selection(sources, boxes, [])
    refuse_nine_channels(dispatcher, sources := list(sources))
    return Selection(sources, boxes, partial_series(dispatcher, listed))
