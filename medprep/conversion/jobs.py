"""The jobs that make pixels. Their heavy halves load in workers, and not in the parent."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from medprep.conversion.opening import ImageFile
from medprep.conversion.reading import Answer, HeaderJob
from medprep.conversion.reading import fail as fail
from medprep.conversion.request import Request, Work
from medprep.errors import MedprepError
from medprep.imaging.placement import Box
from medprep.records import Record
from medprep.runner.job import Job, Loss, Retry


class FileJob(HeaderJob):
    imports = ("medprep.conversion.file_worker", "medprep.dicom.pixels")
    whole = True

    def go_on(self, work: Work, file: ImageFile, record: Record) -> None:
        from medprep.conversion.file_worker import convert_file

        convert_file(self.request, work, file, record)

    def finish(self) -> None:
        self.request.destination.disk.flush()

    def recover(self, item: Work, loss: Loss) -> Answer | Retry[Work]:
        # Its header still says which stack it leaves incomplete.
        return super().recover(item, loss) if item.loss else Retry(item._replace(loss=loss))


class StackWork(NamedTuple):
    name: str
    members: list[tuple[int, int]]  # the place of the source in its unit, and the frame
    crop: Box | None
    incomplete: bool  # a file of its series failed before its place was known
    made: str
    previous: bytes | None


class Unit(NamedTuple):
    """Stacks that share no file with any other: nearly always, one stack."""

    files: list[Work]
    stacks: list[StackWork]


class UnitAnswer(NamedTuple):
    records: list[bytes]
    stacks: list[bytes]


@dataclass
class StackJob(Job[Unit, UnitAnswer]):
    request: Request
    imports = ("medprep.conversion.stack_worker", "medprep.dicom.pixels")

    def run(self, item: Unit) -> UnitAnswer:
        from medprep.conversion.stack_worker import convert_unit

        return convert_unit(self.request, item)

    def finish(self) -> None:
        self.request.destination.disk.flush()

    def recover(self, item: Unit, loss: Loss) -> Retry[Unit]:
        """The part is the file in hand, from 1. If it cannot be that file's fault, all are lost."""
        culprits: Sequence[int] = [loss.part - 1]
        if not loss.part or item.files[loss.part - 1].loss:
            culprits = [n for n, work in enumerate(item.files) if not work.loss]
        if not culprits:
            raise MedprepError(
                f"A worker cannot get through {item.stacks[0].name}: {loss.message}."
            )
        files = [w._replace(loss=loss) if n in culprits else w for n, w in enumerate(item.files)]
        return Retry(item._replace(files=files))
