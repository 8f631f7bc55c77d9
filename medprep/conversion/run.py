"""One run of `convert`, from the lock to the manifest."""

import time
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import islice

from msgspec.structs import replace

from medprep.conversion import housekeeping
from medprep.conversion.finishing import finish, refuse_nothing
from medprep.conversion.leftovers import sweep
from medprep.conversion.narrowing import first_images, match_boxes, spread_sample
from medprep.conversion.request import Request
from medprep.conversion.selection import Exclusions
from medprep.conversion.session import Session
from medprep.conversion.shards import Shard, own_series, read_index, tree_digest
from medprep.conversion.sourcing import walk
from medprep.conversion.state import RUN, State, runs_in
from medprep.conversion.units import convert_stacks
from medprep.imaging.stacks import series_name
from medprep.privacy.keys import Originals
from medprep.records import RunRecord, decode_run, encode
from medprep.runner.job import Engine
from medprep.sources.tree import Source
from medprep.store.destination import Location
from medprep.store.journal import Journal
from medprep.store.lock import lock
from medprep.summary import Progress, Summary
from medprep.tables.box_table import BoxTable
from medprep.version import __version__


@dataclass(frozen=True)
class Choices:
    """What belongs to one run, and not to its recipe."""

    src: Location
    exclusions: Exclusions
    exclude: Location | None = None
    key_file: Location | None = None
    boxes: BoxTable | None = None
    limit: int | None = None
    sample: int | None = None
    shard: Shard | None = None
    index: Location | None = None
    force: bool = False
    prune: bool = False
    on_cluster: bool = False  # where a worker can be lost without the run's hearing of it


def run(request: Request, choices: Choices, engine: Engine, progress: Progress | None) -> Summary:
    destination, shard = request.destination, str(choices.shard or "")
    with ExitStack() as held:
        sources: Iterable[Source] = walk(request, choices.src)
        housekeeping.claim_outputs(destination, request.recipe)
        held.enter_context(lock(destination, "convert", shared=bool(shard)))
        if shard:
            held.enter_context(lock(destination, f"convert-{shard}"))
        wanted, tree, all_names = None, "", None
        if choices.shard and (request.recipe.needs_stacks or choices.boxes):
            sources = list(sources)
            tree = tree_digest(sources) if request.recipe.needs_stacks else ""
            all_names = [source.name for source in sources]
        if choices.shard and not request.recipe.needs_stacks:
            sources = list(islice(sources, choices.shard.number, None, choices.shard.total))
            names = {source.name for source in sources}
            wanted = lambda key: key in names or key[0] == "/"  # noqa: E731
        journal = held.enter_context(Journal(destination, "convert", shard, wanted))
        interrupted = _open(request, choices, journal, tree)
        originals = Originals(choices.key_file, shard) if choices.key_file else None
        state = State(journal, request, choices.force)
        reopen = partial(_set_finished, journal, shard, False)
        session = Session(request, state, engine, originals, progress, before_writing=reopen)
        _convert(session, choices, sources, all_names)
        if originals:
            originals.save()
        if session.lost_workers or choices.on_cluster:
            sweep(destination, shard)
        if choices.exclusions.lines and not shard:
            records = (session.state.get(name) for name, _ in session.sources)
            choices.exclusions.warn_of_unused(request, (r.image for r in records if r and r.image))
        wrote = interrupted or session.wrote
        if shard:
            summary = session.sum_up()
            if wrote:  # an earlier merge no longer describes the output
                destination.disk.remove(destination.path("manifest.csv"))
        else:
            summary = finish(request, state, session.sources, choices.prune, wrote)
        _set_finished(journal, shard, True)
    summary.unchanged, summary.details["redone"] = session.unchanged, dict(session.causes)
    if not shard:
        refuse_nothing(summary, choices.src)
    return summary


def _set_finished(journal: Journal, shard: str, finished: bool) -> None:
    this_run = decode_run(journal.entries[RUN + shard])
    if this_run.finished != finished:
        journal.put(RUN + shard, encode(replace(this_run, finished=finished)))


def _open(request: Request, choices: Choices, journal: Journal, tree: str) -> bool:
    """Make the output ready for this run, and say whether the run before it was interrupted."""
    destination, shard = request.destination, str(choices.shard or "")
    housekeeping.guard_pseudonyms(request, journal, choices.prune)
    runs = runs_in(journal)
    latest = max(runs.values(), key=lambda one: one.started, default=None)
    if latest:
        housekeeping.announce_changes(destination, latest, request.recipe)
    elif request.pseudonyms:
        if not shard:  # another shard may be writing already
            housekeeping.refuse_strangers(destination)
        housekeeping.warn_of_laxer_tables(destination)
    else:  # without its state, only the saved recipe tells what an output is
        housekeeping.refuse_originals(destination)
    interrupted = bool(journal.unfinished) or not all(one.finished for one in runs.values())
    if shard:  # the others may be running just now
        interrupted = shard in runs and not runs[shard].finished
    sweep(destination, shard, workers=interrupted)
    own = {"limit": choices.limit, "exclude": choices.exclude, "key_file": choices.key_file}
    settings, recorded = housekeeping.settings_on_record(
        request, own | {"crop": request.recipe.box_table}
    )
    for other in [] if shard else runs.keys() - {""}:
        journal.drop(RUN + other)
    if shard or interrupted or runs.keys() != {""} or runs[""].asked != request.asked:
        this_run = RunRecord(
            settings, request.asked, request.key_id, time.time(), recorded, __version__
        )
        if shard:
            this_run.tree, this_run.boxes = tree, _box_digest(request, choices.boxes)
        journal.put(RUN + shard, encode(this_run))
        journal.save()
    housekeeping.save_recipe(destination, settings, recorded)
    return interrupted


def _box_digest(request: Request, table: BoxTable | None) -> str:
    if table is None:
        return ""
    return request.keyed_digest(ascii([(row.id, row.frame, row.corners) for row in table.rows]))


def _convert(
    session: Session, choices: Choices, sources: Iterable[Source], all_names: list[str] | None
) -> None:
    """A shard matches boxes against `all_names`, so an id means what it does without shards."""
    recipe = session.request.recipe
    if choices.shard and recipe.needs_stacks:
        sources = _own_stacks(session, choices.shard, choices.index, list(sources))
    sources = session.admit(sources, choices.exclusions)
    if choices.limit:
        sources = first_images(session, sources, choices.limit)
    if choices.sample:
        sources = spread_sample(session, list(sources), choices.sample)
        session.sources = [(source.name, source.path) for source in sources]
    elif not choices.limit and (recipe.needs_stacks or choices.boxes):
        session.read_headers(sources := list(sources))
    names = all_names or (name for name, _ in session.sources)
    in_part = bool(choices.shard or choices.limit or choices.sample)
    boxes = match_boxes(session, choices.boxes, names, in_part) if choices.boxes else {}
    if recipe.needs_stacks:
        convert_stacks(session, list(sources), boxes)
    else:
        session.convert_files(sources, boxes)


def _own_stacks(
    session: Session, shard: Shard, index: Location | None, sources: list[Source]
) -> list[Source]:
    if index:
        own = own_series(shard, read_index(index, sources))
        return [source for source in sources if source.name in own]
    series = dict.fromkeys((source.name for source in sources), ("", 0))
    for record in session.peek_at_headers([source for source in sources if not source.problem]):
        if image := record.image:
            series[record.source] = series_name(record.source, image), len(image.planes)
    own = own_series(shard, series)
    return [source for source in sources if source.name in own]
