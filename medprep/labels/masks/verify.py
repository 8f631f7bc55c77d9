"""Checks mask files against what was recorded when they were written."""

from dataclasses import dataclass

from medprep.errors import UsageError
from medprep.labels.mask_table import MaskStore
from medprep.labels.masks.ledger import read_record
from medprep.runner.job import Job, Loss
from medprep.runner.pool import Pool
from medprep.store.destination import Destination, Location, digest_stream
from medprep.store.disk import Disk
from medprep.store.journal import Journal
from medprep.store.lock import lock
from medprep.summary import Progress, Summary, Tally

_Expected = tuple[str, int, str]  # a path, its size and its digest
_REDO = "the next `medprep masks` redoes it"


def verify_masks(
    table: Location,
    *,
    dry_run: bool = False,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> Summary:
    """Check each file that a `masks.csv` lists, and mark the bad ones for the next run."""
    paths = sorted({row.path for row in MaskStore(table).rows if row.path})
    destination, tally = Destination.of_table(table, "masks.csv"), Tally()
    if not destination.owns("masks"):
        raise UsageError(f"There is no record of what {table} lists. Run `medprep masks` again.")
    destination.disk.writer = "masks"
    lead = destination.path("masks/")
    with lock(destination, "masks"), Journal(destination, "masks") as journal, Pool(jobs) as pool:
        expected, bad = [], []
        for path in paths:
            name = path.removeprefix(lead)
            record = read_record(journal.entries.get(name))
            if record is None:
                tally.count(path, "failed", "unrecorded", f"nothing was recorded of it; {_REDO}")
            else:
                expected.append((path, record.made.size, record.made.digest))
        results = pool.map(_Compare(destination.disk), expected)
        for done, ((path, _, _), reason) in enumerate(results, 1):
            if reason:
                bad.append((path, reason))
            else:
                tally.count(path, "ok")
            if progress:
                progress(done, len(expected))
        for path, reason in sorted(bad):
            tally.count(path, "failed", reason, f"it is not as it was written; {_REDO}")
        if bad and not dry_run:
            journal.begin(path.removeprefix(lead) for path, _ in bad)
    return tally.summary()


@dataclass
class _Compare(Job[_Expected, str]):
    """Gives a reason, or nothing for a sound file."""

    disk: Disk

    def run(self, item: _Expected) -> str:
        try:
            with self.disk.open(item[0]) as file:
                return "" if digest_stream(file) == item[1:] else "changed"
        except FileNotFoundError:
            return "missing"
        except OSError:
            return "unreadable"

    def recover(self, item: _Expected, loss: Loss) -> str:
        return loss.reason
