"""One run of `convert`: select the sources, start, convert what is due, and finish.

Whatever can refuse a run comes before `Run.start`. Until then no file is changed, and the journal
stays in memory.
"""

import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from medprep.conversion import saved_settings
from medprep.conversion.dispatch import Boxes, Dispatcher
from medprep.conversion.exclusions import Exclusions
from medprep.conversion.finish import finish
from medprep.conversion.inputs import refuse_no_images, walk
from medprep.conversion.mixing import (
    outputs_under_another_key,
    refuse_another_key,
    refuse_another_tree,
)
from medprep.conversion.plan import Planner
from medprep.conversion.prune import sweep
from medprep.conversion.request import GEOMETRY, Request, output_names, top_names
from medprep.conversion.single_file import remove_parts
from medprep.conversion.stack_plan import catalogue_of, due_units, refuse_nine_channels
from medprep.conversion.state import runs_in
from medprep.conversion.subsets import first_images, partial_series, spread_sample
from medprep.privacy.keys import Originals
from medprep.runner.workers import Workers
from medprep.sources.tree import Source, printable
from medprep.store.destination import Location
from medprep.store.ledger import Ledger, open_ledger
from medprep.store.origin import write_origin
from medprep.store.records import RUN, RunRecord, encode
from medprep.summary import Progress, Summary
from medprep.version import __version__

if TYPE_CHECKING:
    from medprep.conversion.crop_table import CropTable

_MOST_UNSAVED_HEADERS = 2000


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """What belongs to one run, and not to its recipe."""

    src: Location
    exclusions: Exclusions
    crop_table: "CropTable | None"
    exclude: Location | None
    id_column: Sequence[str]
    key_file: Location | None
    limit: int | None
    sample: int | None
    force: bool
    prune: bool
    dry_run: bool
    on_cluster: bool  # where a worker can be lost without the run's hearing of it
    progress: Progress | None


class Selection(NamedTuple):
    """The sources that a run converts. Where no header is needed first, they are still a walk."""

    sources: Iterable[Source]
    boxes: Boxes
    partial: list[str]  # the series that it cuts short


def convert_tree(request: Request, options: RunOptions, workers: Workers) -> Summary:
    """Convert all of a tree, and write its manifest."""
    sources = options.exclusions.survey(walk(request, options.src))
    with open_run(request, options, workers) as run:
        selection = run.select(sources)
        run.start(partial=selection.partial)
        run.convert(selection)
        dispatcher = run.dispatcher
        if options.exclusions.lines:
            records = map(run.planner.record, dispatcher.names)
            images = (record.image for record in records if record and record.image)
            options.exclusions.warn_of_unused(images, request.pseudonyms)
        summary = finish(
            run.planner, dispatcher.sources, selection.partial, options.prune, run.wrote
        )
        run.end(summary)
    return summary


@contextmanager
def open_run(
    request: Request,
    options: RunOptions,
    workers: Workers,
    shard: str = "",
    wanted: Callable[[str], bool] | None = None,
) -> Iterator["Run"]:
    """Open the output's ledger for a run. `shard` and `wanted` are as for `open_ledger`."""
    if not options.dry_run:
        saved_settings.reclaim(request.destination)
    with open_ledger(
        request.destination,
        "convert",
        "manifest.csv",
        top_names(request.recipe),
        force=options.force,
        dry_run=options.dry_run,
        shard=shard,
        wanted=wanted,
    ) as ledger:
        ledger.journal.held = True
        yield Run(request, options, ledger, workers, shard)


class Run:
    """The steps of a run, which `convert_tree`, a shard and a dry run each put together."""

    def __init__(
        self, request: Request, options: RunOptions, ledger: Ledger, workers: Workers, shard: str
    ) -> None:
        self._options, self._ledger, self._shard = options, ledger, shard
        self._under_other_key = outputs_under_another_key(request, ledger, options.prune)
        if self._under_other_key is not None:
            ledger.journal.forget()
        self._earlier = runs_in(ledger.journal)
        is_fresh = all(map(ledger.was_empty, output_names(request.recipe)))
        self.request = request = dataclasses.replace(
            request,
            guarded=not (options.force or is_fresh),
            started=ledger.started,
        )
        self._record = self._describe()
        if not shard:  # another shard may have just rewritten it
            saved_settings.refuse_changed_recipe(ledger, self._record)
        key_file = None if options.dry_run else options.key_file
        self._originals = Originals(key_file, shard) if key_file else None
        self.planner = Planner(ledger, request)
        self.dispatcher = Dispatcher(self.planner, workers, options.progress, self._originals)
        self.dispatcher.before_writing = lambda: self._save_record(finished=False)
        if is_fresh and self._under_other_key is None and not options.dry_run:
            self.dispatcher.after_header = self._keep_many_headers
        own = [run for name, run in self._earlier.items() if name == shard or not shard]
        self._was_interrupted = not all(run.finished for run in own) or (
            bool(ledger.journal.unfinished) and not shard
        )

    @property
    def wrote(self) -> bool:
        """Whether an output has changed since a manifest was last written."""
        return self._was_interrupted or self.dispatcher.wrote

    def select(self, found: Iterable[Source], all_names: list[str] | None = None) -> Selection:
        """Return what there is to convert, or refuse the run.

        A shard gives `all_names` of the tree, so that an id means what it does without shards.
        """
        options, dispatcher, recipe = self._options, self.dispatcher, self.request.recipe
        if self._under_other_key is None:
            found = refuse_another_key(self.planner, found)
        listed = list(found) if recipe.needs_stacks else []
        sources: Iterable[Source] = dispatcher.admit(listed or found, options.exclusions)
        sources = refuse_another_tree(dispatcher, sources, options.src)
        if options.limit:
            sources = first_images(dispatcher, sources, options.limit)
        elif (recipe.needs_stacks or options.crop_table or options.dry_run) and not options.sample:
            dispatcher.read_headers(sources := list(sources))
        elif not (self._shard or options.sample):
            sources = dispatcher.read_to_first_image(sources)
        if options.sample:
            sources = spread_sample(dispatcher, list(sources), options.sample)
            dispatcher.sources = [(source.name, source.path) for source in sources]
        if not self._shard:
            refuse_no_images(self.planner, dispatcher.names, options.src)
        boxes: Boxes = {}
        if options.crop_table:
            names = all_names or dispatcher.names
            is_partial = bool(all_names or options.limit or options.sample)
            boxes = options.crop_table.boxes_of(
                options.src, names, dispatcher.image_of, self.request.pseudonyms, is_partial
            )
        if not recipe.needs_stacks:
            return Selection(sources, boxes, [])
        refuse_nine_channels(dispatcher, sources := list(sources))
        return Selection(sources, boxes, partial_series(dispatcher, listed))

    def start(self, partial: list[str], tree: str = "", boxes: str = "") -> None:
        """Clear away what the run replaces, and record it. The arguments go into its record."""
        ledger, request, destination = self._ledger, self.request, self.request.destination
        self._record = replace(self._record, partial=partial, tree=tree, boxes=boxes)
        ledger.remove(self._under_other_key or [])
        self.planner.start()
        if ledger.dry_run:
            return
        ledger.journal.held = False
        if self._under_other_key is not None:
            remove_parts(destination)
            for name in (ledger.table, GEOMETRY):
                destination.disk.remove(destination.path(name))
            ledger.journal.compact()
        latest = max(self._earlier.values(), key=lambda run: run.started, default=None)
        if latest and saved_settings.announce_changes(latest, self._record, request.recipe):
            ledger.withdraw_table()
        is_littered = self._was_interrupted or self._under_other_key is not None
        sweep(destination, everywhere=is_littered, own_only=bool(self._shard))
        if self._shard or self._was_interrupted or not self._repeats_the_last_run():
            self._save_record(finished=False)
        saved_settings.save_recipe(ledger, self._record)
        write_origin(destination, self._options.src, request.disguise)

    def convert(self, selection: Selection) -> None:
        """Convert the sources that are due."""
        dispatcher, (sources, boxes, partial) = self.dispatcher, selection
        if self.request.recipe.needs_stacks:
            catalogue = catalogue_of(self.planner, dispatcher.sources, partial)
            dispatcher.convert_stacks(due_units(dispatcher, catalogue, sources, boxes))
        else:
            dispatcher.convert_frames(sources, boxes)
        if self._originals:
            self._originals.save()
        if dispatcher.workers.losses or self._options.on_cluster:
            sweep(self.request.destination, everywhere=True, own_only=bool(self._shard))

    def end(self, summary: Summary) -> None:
        """Record that the run is finished, and complete its summary."""
        if not self._record.finished:
            self._save_record(finished=True)
        summary.unchanged = self.dispatcher.unchanged
        summary.details["redone"] = dict(self.dispatcher.redone)

    def _describe(self) -> RunRecord:
        options, request = self._options, self.request
        settings, shown = saved_settings.settings_on_record(
            request,
            {
                "limit": options.limit,
                "exclude": options.exclude,
                "key_file": options.key_file,
                "crop": request.recipe.box_table,
                "id_column": list(options.id_column),
            },
        )
        return RunRecord(
            settings=settings,
            asked=request.asked,
            key=request.key_id,
            started=request.started,
            choices=shown,
            version=__version__,
            finished=True,  # until it has something to do
            folder=printable(os.getcwd()) if shown and not request.pseudonyms else "",
        )

    def _repeats_the_last_run(self) -> bool:
        runs = [(name, r.asked, r.choices, r.partial) for name, r in self._earlier.items()]
        return runs == [("", self._record.asked, self._record.choices, self._record.partial)]

    def _save_record(self, finished: bool) -> None:
        journal = self._ledger.journal
        self._record = replace(self._record, finished=finished)
        if journal.entries.get(RUN + self._shard) != (entry := encode(self._record)):
            for other in [] if self._shard else self._earlier.keys() - {""}:
                journal.drop(RUN + other)
            journal.put(RUN + self._shard, entry)
            journal.save()

    def _keep_many_headers(self) -> None:
        """In a new output nothing can be lost, so a long reading of headers is saved as it goes."""
        journal = self._ledger.journal
        if journal.held and len(journal.entries) > _MOST_UNSAVED_HEADERS:
            journal.held = False
            self._save_record(finished=False)
