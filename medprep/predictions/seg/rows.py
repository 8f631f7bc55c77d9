"""`seg.csv`: a row for each stack, and for each file that belongs to none."""

from collections.abc import Iterable, Iterator, Mapping

from medprep.codes import LABEL_CODES
from medprep.predictions.seg.by_stack import Gathered
from medprep.predictions.seg.job import Written
from medprep.store.cells import path_cell, text_cell
from medprep.store.tasks import Outcome
from medprep.summary import Tally

COLUMNS = (
    *("stack", "status", "reason", "message", "notes"),
    *("seg", "classes", "voxels", "prediction"),
)


class SegRows:
    """Makes the rows, and counts them."""

    def __init__(self, gathered: Gathered, hide_names: bool) -> None:
        """`hide_names` leaves out the names of unused files, which may be original ids."""
        self._gathered, self._hide_names = gathered, hide_names
        self.tally = Tally(LABEL_CODES)

    def of(
        self,
        stacks: Iterable[str],
        outcomes: Mapping[str, Outcome[Written]],
        paths: Mapping[str, str],
    ) -> Iterator[list[object]]:
        """Yield the cells of each row. `outcomes` and `paths` are by stack."""
        for stack in stacks:
            if stack in outcomes:
                row = self._predicted(stack, outcomes[stack], paths[stack])
                row["prediction"] = path_cell(next(iter(self._gathered.by_stack[stack].paths), ""))
            else:
                row = self._count(stack, "skipped", "no-prediction", "no prediction is for it")
            row["stack"] = path_cell(stack)
            yield list(map(row.get, COLUMNS))
        for path, (status, error) in self._gathered.unused.items():
            row = self._count(path, status, error.reason, error.message)
            row["prediction"] = "" if self._hide_names else path_cell(path)
            yield list(map(row.get, COLUMNS))

    def _predicted(self, stack: str, outcome: Outcome[Written], path: str) -> dict[str, object]:
        if (written := outcome.result) is None:
            assert outcome.failure
            return self._count(stack, "failed", outcome.failure.reason, outcome.failure.message)
        for code, details in written.notes.items():
            self.tally.note(stack, code, details)
        return self._count(stack, "ok", "", "; ".join(filter(None, written.notes.values()))) | {
            "notes": ";".join(sorted(written.notes)),
            "seg": path_cell(path),
            "classes": ";".join(f"{number}={name}" for number, name in written.classes.items()),
            "voxels": written.voxels,
        }

    def _count(self, name: str, status: str, reason: str, message: str) -> dict[str, object]:
        """Count a row, and return the cells of its outcome."""
        self.tally.count(name, status, reason, message)
        return {"status": status, "reason": reason, "message": text_cell(message)}
