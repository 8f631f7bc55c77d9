"""For `scan`: the stacks that each label file of a tree is for, as `masks` would find them."""

from collections.abc import Iterator

from msgspec import Struct, json

from medprep import labels
from medprep.conversion.planning.dispatcher import Dispatcher
from medprep.conversion.planning.header_manifest import header_manifest
from medprep.conversion.planning.stack_index import StackIndex
from medprep.conversion.selecting.walk import walk
from medprep.converted import Geometries
from medprep.converted.journal import records_in
from medprep.imaging.placement import Placement
from medprep.imaging.stack_geometry import StackGeometry
from medprep.imaging.stack_plan import plan_stack
from medprep.imaging.stacks import Stack
from medprep.recipe import Recipe
from medprep.settings import Location
from medprep.store.records import encode
from medprep.summary import Progress

_RECORD = "/labels"
_PASSING = ("unreadable", "crashed", "timeout")  # the next scan tries these again


class LabelLink(Struct, array_like=True):
    format: str
    series: list[str]  # the UIDs that it cites, under the privacy level
    stacks: list[str]


class _Links(Struct, array_like=True):
    records: str = ""  # digest of all the records that they were found from
    by_source: dict[str, LabelLink] = {}


def link_label_files(
    dispatcher: Dispatcher, stack_index: StackIndex, src: Location, progress: Progress | None
) -> dict[str, LabelLink]:
    """Return the link of each label file by its name. They are kept until some file changes."""
    planner, pseudonyms = dispatcher.planner, dispatcher.request.pseudonyms
    journal = planner.journal
    formats = {one.source: one.label.format for one in records_in(journal) if one.label}
    if not formats:
        if _RECORD in journal.entries:
            journal.drop(_RECORD)
        return {}
    records = planner.digest_of(dispatcher.names)
    known = json.decode(journal.entries.get(_RECORD, b"[]"), type=_Links)
    if known.records == records and not planner.ledger.force:
        return known.by_source
    tree = labels.LabelTree(src, None, pseudonyms)
    tree.files = {one.name: one for one in walk(planner.request, src) if one.name in formats}
    stacks = [stack for series in stack_index for stack in series.stacks]
    manifest = header_manifest(planner, dispatcher.names, src, stacks)
    linker = labels.Linker(tree, manifest, lambda: Geometries(_geometries(stacks)), pseudonyms)
    links = _Links(records, {})
    for file in linker.link_quickly(dispatcher.workers, progress):
        format, reason = formats[file.source.name], file.problem.reason if file.problem else ""
        if reason in _PASSING:
            links.records = ""
        if not (reason and format == "PNG"):  # most pictures are no masks
            series = [pseudonyms.uid(uid) if pseudonyms else uid for uid in file.series]
            links.by_source[file.source.name] = LabelLink(format, series, file.stacks)
    journal.put(_RECORD, encode(links))
    return links.by_source


def _geometries(stacks: list[Stack]) -> Iterator[bytes]:
    """Yield each stack's line of `geometry.jsonl`, as if it were converted as it is."""
    recipe = Recipe()
    for stack in stacks:
        plan = plan_stack([member.plane for member in stack.members], recipe)
        whole = [Placement(member.image.rows, member.image.columns) for member in stack.members]
        yield encode(StackGeometry.of(stack.name, stack.members, plan, whole))
