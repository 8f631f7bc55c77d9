"""In the parent: feeds sources to workers, and their answers to the journal."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from medprep.conversion.jobs import FileJob
from medprep.conversion.reading import Answer, HeaderJob, start_record
from medprep.conversion.request import Request, Work
from medprep.conversion.selection import BY_LIST, Exclusions
from medprep.conversion.state import State
from medprep.imaging.placement import Box
from medprep.privacy.keys import Originals
from medprep.records import Record, StackRecord, Status, decode_record, encode
from medprep.runner.job import Engine
from medprep.sources.tree import Source, printable
from medprep.summary import Progress, Summary, Tally

log = logging.getLogger(__name__)

Boxes = Mapping[str, tuple[Box | None, ...]]


class Session:
    def __init__(
        self,
        request: Request,
        state: State,
        engine: Engine,
        originals: Originals | None = None,
        progress: Progress | None = None,
        before_writing: Callable[[], None] = lambda: None,
    ) -> None:
        self._before_writing = before_writing
        self.request, self.state, self.engine = request, state, engine
        self._originals, self._progress = originals, progress
        self.sources: list[tuple[str, str]] = []
        """The name and original path of everything that this run accounts for."""
        self.unchanged = 0
        self.wrote = False
        self.causes: Counter[str] = Counter()
        """Why sources that had been done are done again."""
        self.lost_workers = False  # and with them, perhaps, temporary files
        self._done = self._total = 0
        self._begun: set[str] = set()
        self._worked_on: set[str] = set()

    def admit(self, sources: Iterable[Source], exclusions: Exclusions) -> Iterator[Source]:
        """Account for each source, and pass on those that have to be read."""
        for source in sources:
            self.sources.append((source.name, source.path))
            self.state.take_over(source)
            if self._originals:
                self._originals.add([("source", source.name, printable(source.path))])
            if exclusions.name(source):
                self.settle(source, "skipped", "excluded", BY_LIST)
            elif source.problem:
                status, reason, message = source.problem
                self.settle(source, "failed" if status == "failed" else "skipped", reason, message)
            else:
                yield source

    def settle(self, source: Source, status: Status, reason: str, message: str) -> None:
        """Record a source that no worker needs to see."""
        record = start_record(self.request, self.work(source, self.state.trusted(source.name)))
        record.asked, record.status, record.reason, record.message = "", status, reason, message
        self.state.put(source.name, encode(record))

    def read_headers(self, sources: Iterable[Source]) -> int:
        """Record the headers that are not known, and count those that were."""
        read = 0

        def due() -> Iterator[Work]:
            for source in sources:
                self._total += 1
                if self.state.knows_header(source, self.state.get(source.name)):
                    self.advance()
                else:
                    record = self.state.trusted(source.name)
                    self.note_cause(source, self.state.why_due(source, record, ""))
                    yield self.work(source, record)

        self.begin_pass()
        for work, answer in self.engine.map(HeaderJob(self.request), due()):
            self.accept(work.source.name, answer)
            self.advance()
            read += 1
        return self._total - read

    def peek_at_headers(self, sources: Sequence[Source]) -> Iterator[Record]:
        """Each one's header, without recording it: most are other shards' to record."""
        unknown = []
        for source in sources:
            record = self.state.get(source.name)
            if record and self.state.knows_header(source, record):
                yield record
            else:
                unknown.append(Work(source))
        self.begin_pass(len(unknown))
        for _, answer in self.engine.map(HeaderJob(self.request), unknown):
            yield decode_record(answer.record)
            self.advance()

    def convert_files(self, sources: Iterable[Source], boxes: Boxes) -> None:
        def due() -> Iterator[Work]:
            for source in sources:
                self._total += 1
                record, own_boxes = self.state.trusted(source.name), boxes.get(source.name, ())
                if cause := self.state.why_due(source, record, self.request.made(own_boxes)):
                    self.note_cause(source, cause)
                    yield self.work(source, record, own_boxes)
                else:
                    self.count_unchanged([source])

        def starting(batch: Sequence[Work]) -> None:
            self.begin([work.source.name for work in batch])

        self.begin_pass()
        for work, answer in self.engine.map(FileJob(self.request), due(), starting):
            self.accept(work.source.name, answer)
            self.notice_writes(work.previous, answer.record, decode_record)
            self.advance()

    def work(
        self, source: Source, record: Record | None, boxes: tuple[Box | None, ...] = ()
    ) -> Work:
        return Work(source, encode(record) if record else None, boxes)

    def begin(self, keys: list[str]) -> None:
        """Their outputs are about to be touched."""
        self._before_writing()
        self.lost_workers |= not self._begun.isdisjoint(keys)
        self._begun.update(keys)
        self.state.journal.begin(keys)

    def accept(self, name: str, answer: Answer) -> None:
        if self._originals:  # first, so that no pseudonym is recorded without its way back
            self._originals.add(answer.originals)
            self._originals.save()
        self._begun.discard(name)
        self.state.put(name, answer.record)

    def notice_writes(
        self, before: bytes | None, after: bytes, decode: Callable[[bytes], Record | StackRecord]
    ) -> None:
        if not self.wrote:
            self.wrote = decode(after).outputs != (decode(before).outputs if before else [])

    def note_cause(self, source: Source, cause: str) -> None:
        if source.name not in self._worked_on and cause != "new":
            if not self.causes[cause]:
                log.info("Redoing work because %s, first for %s", cause, source.name)
            self.causes[cause] += 1
        self._worked_on.add(source.name)

    def count_unchanged(self, sources: Sequence[Source]) -> None:
        self.unchanged += sum(source.name not in self._worked_on for source in sources)
        self.advance(len(sources))

    def sum_up(self) -> Summary:
        """Where there is no manifest to do it."""
        tally = Tally()
        for name, _ in self.sources:
            if record := self.state.get(name):
                tally.count(name, record.status, record.reason, record.message)
        return tally.summary()

    def begin_pass(self, total: int = 0) -> None:
        self._done, self._total = 0, total

    def advance(self, count: int = 1) -> None:
        self._done += count
        if self._progress:
            self._progress(self._done, self._total)
