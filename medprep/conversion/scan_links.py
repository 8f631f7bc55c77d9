"""For `scan`: the stacks that each label file of a tree is for, as `masks` would find them."""

from collections.abc import Iterator
from dataclasses import replace

from msgspec import Struct, json

from medprep import labels
from medprep.conversion.jobs.jobs import HeaderJob
from medprep.conversion.jobs.work import Work
from medprep.conversion.planning.dispatcher import Dispatcher
from medprep.conversion.planning.header_manifest import header_manifest
from medprep.conversion.planning.stack_index import StackIndex
from medprep.conversion.selecting.walk import walk
from medprep.converted import Geometries
from medprep.converted.journal import records_in
from medprep.imaging.placement import Placement
from medprep.imaging.stack_geometry import StackGeometry
from medprep.imaging.stack_plan import plan_stack
from medprep.imaging.stacks import Member, Stack, split_series
from medprep.recipe import Recipe
from medprep.settings import Location
from medprep.sources.tree import Source
from medprep.store.records import decode_record, encode
from medprep.summary import Progress

_RECORD = "/labels"
_PASSING = ("unreadable", "crashed", "timeout")  # the next scan tries these again


class LabelLink(Struct, array_like=True):
    stacks: list[str]
    reason: str  # why `masks` would not draw it


class _Links(Struct, array_like=True):
    records: str = ""  # digest of all the records that they were found from
    by_source: dict[str, LabelLink] = {}


def link_label_files(
    dispatcher: Dispatcher, stack_index: StackIndex, src: Location, progress: Progress | None
) -> dict[str, LabelLink]:
    """Return the link of each label file by its name. They are kept until some file changes."""
    planner, pseudonyms = dispatcher.planner, dispatcher.request.pseudonyms
    journal = planner.journal
    label_files = {record.source for record in records_in(journal) if record.label}
    if not label_files:
        if _RECORD in journal.entries:
            journal.drop(_RECORD)
        return {}
    records = planner.digest_of(dispatcher.names)
    known = json.decode(journal.entries.get(_RECORD, b"[]"), type=_Links)
    if known.records == records and not planner.ledger.force:
        return known.by_source
    tree = labels.LabelTree(src, None, pseudonyms)
    sources = {source.name: source for source in walk(planner.request, src)}
    tree.files = {name: sources[name] for name in sorted(label_files & sources.keys())}
    stacks = [stack for series in stack_index for stack in series.stacks]
    _unpack_mosaics(dispatcher, stacks, sources)
    manifest = header_manifest(planner, dispatcher.names, src, stacks)
    linker = labels.Linker(tree, manifest, lambda: Geometries(_geometries(stacks)), pseudonyms)
    links = _Links(records, {})
    for file in linker.link_quickly(dispatcher.workers, progress):
        reason = file.problem.reason if file.problem else ""
        links.by_source[file.source.name] = LabelLink(file.stacks, reason)
        links.records = "" if reason in _PASSING else links.records
    journal.put(_RECORD, encode(links))
    return links.by_source


def _unpack_mosaics(
    dispatcher: Dispatcher, stacks: list[Stack], sources: dict[str, Source]
) -> None:
    """Give each stack of one mosaic its tiles as members, as a conversion to volumes would."""
    lone = {stack.members[0].source: stack for stack in stacks if len(stack.members) == 1}
    mosaics = [Work(sources[n]) for n, s in lone.items() if s.members[0].image.kind == "mosaic"]
    request = replace(dispatcher.request, recipe=dispatcher.request.recipe.replace(format="h5"))
    for work, answer in dispatcher.workers.map(HeaderJob(request), mosaics):
        name, image = work.source.name, decode_record(answer.record).image
        if image:
            tiles = [Member(name, frame, image, name) for frame in range(len(image.planes))]
            lone[name].members = split_series(name, tiles)[0].members


def _geometries(stacks: list[Stack]) -> Iterator[bytes]:
    """Yield each stack's line of `geometry.jsonl`, as if it were converted as it is."""
    recipe = Recipe()
    for stack in stacks:
        plan = plan_stack([member.plane for member in stack.members], recipe)
        whole = [Placement(member.image.rows, member.image.columns) for member in stack.members]
        yield encode(StackGeometry.of(stack.name, stack.members, plan, whole))
