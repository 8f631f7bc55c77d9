"""The journal's record of a run itself: what it was asked, and whether it finished."""

import os

from msgspec.structs import replace

from medprep.conversion.request import Request
from medprep.conversion.saved_settings import settings_on_record
from medprep.conversion.select import RunOptions
from medprep.converted.journal import runs_in
from medprep.lists import as_list
from medprep.sources.tree import printable
from medprep.store.journal import Journal
from medprep.store.records import RUN, RunRecord, encode
from medprep.version import __version__


class RunLog:
    """Each shard has a record of its own. A run over the whole tree replaces all of them."""

    def __init__(self, journal: Journal, request: Request, options: RunOptions) -> None:
        self._journal, self._earlier = journal, runs_in(journal)
        self.record = _describe(request, options)
        self.latest = max(self._earlier.values(), key=lambda run: run.started, default=None)
        """The record of the run before this one."""
        # Other shards may be running just now, so a shard goes only by its own record.
        own = [run for name, run in self._earlier.items() if journal.shard in ("", name)]
        has_open_work = bool(journal.unfinished) and not journal.shard
        self.was_interrupted = has_open_work or not all(run.finished for run in own)

    def begin(self) -> None:
        """Record the run, unless it repeats a finished one and so may have nothing to do."""
        runs = [
            (name, run.request_digest, run.options, run.partial)
            for name, run in self._earlier.items()
        ]
        is_repeat = runs == [
            ("", self.record.request_digest, self.record.options, self.record.partial)
        ]
        if self._journal.shard or self.was_interrupted or not is_repeat:
            self.mark(finished=False)

    def mark(self, finished: bool) -> None:
        """Save the record as finished or not, if that is news."""
        if self.record.finished == finished:
            return
        journal, self.record = self._journal, replace(self.record, finished=finished)
        for other in [] if journal.shard else self._earlier.keys() - {""}:
            journal.drop(RUN + other)
        journal.put(RUN + journal.shard, encode(self.record))
        journal.save()


def _describe(request: Request, options: RunOptions) -> RunRecord:
    own = {
        "limit": options.limit,
        "exclude": options.exclude,
        "key_file": options.key_file,
        "crop": request.recipe.box_table,
        "id_column": as_list(options.id_column),
    }
    settings, shown = settings_on_record(request, own)
    return RunRecord(
        settings=settings,
        request_digest=request.request_digest,
        key_id=request.key_id,
        started=request.started,
        options=shown,
        version=__version__,
        finished=True,  # until it has something to do
        folder=printable(os.getcwd()) if shown and not request.pseudonyms else "",
    )
