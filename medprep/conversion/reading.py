"""In a worker: a source's header becomes its record. `scan` needs no more than this."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

from medprep.conversion.opening import ImageFile, as_failure, open_image
from medprep.conversion.request import Request, Work
from medprep.conversion.selection import why_left_out
from medprep.dicom.dictionary import parse_tag
from medprep.errors import InputError
from medprep.records import Record, decode_record, encode
from medprep.runner.job import Job, Loss, Retry

_NOT_FAULTS = ("not-dicom", "not-image", "no-pixels", "excluded")


class Answer(NamedTuple):
    record: bytes
    originals: Sequence[tuple[str, str, str]] = ()  # for the table beside the key


@dataclass
class HeaderJob(Job[Work, Answer]):
    request: Request
    whole = False

    def prepare(self, batch: Sequence[Work]) -> None:
        self.request.tree.fetch_ahead([work.source for work in batch], self.whole)

    def run(self, item: Work) -> Answer:
        request, record = self.request, start_record(self.request, item)
        originals: Sequence[tuple[str, str, str]] = ()
        try:
            reader = request.tree.open(item.source, self.whole)
            with closing(open_image(reader, request.recipe)) as file:
                image = file.describe()
                record.image, originals = request.policy.identify(image)
                record.notes = tuple(sorted({*record.notes, *file.notes}))
                record.tags = {typed: self._tag(file, typed) for typed in request.tags}
                if why := why_left_out(request, file, image, record.image):
                    raise InputError("excluded", why)
                self.go_on(item, file, record)
        except Exception as error:
            fail(record, as_failure(error))
            if record.reason == "not-dicom" and item.source.path.lower().endswith(".dcm"):
                record.notes += ("named-like-dicom",)
        return Answer(encode(record), originals)

    def go_on(self, work: Work, file: ImageFile, record: Record) -> None:
        """Whatever is to be done with a selected file while it is open."""

    def recover(self, item: Work, loss: Loss) -> Answer | Retry[Work]:
        record = start_record(self.request, item)
        fail(record, InputError(loss.reason, loss.message))
        return Answer(encode(record))

    def _tag(self, file: ImageFile, typed: str) -> str:
        tag = parse_tag(typed, "--tag")
        values = self.request.policy.shown(tag, file.values(tag))
        return "\\".join("" if value is None else str(value) for value in values)


def start_record(request: Request, work: Work) -> Record:
    """A source's new record, which takes over what was written for it before."""
    source = work.source
    notes = ("renamed",) if source.stem != source.name else ()
    record = Record(source.name, source.stamp, request.asked, notes=notes)
    if work.previous:
        previous = decode_record(work.previous)
        record.slices, record.outputs = previous.slices, previous.outputs
    return record


def fail(record: Record, error: InputError) -> None:
    record.status = "skipped" if error.reason in _NOT_FAULTS else "failed"
    record.reason, record.message = error.reason, error.message
