"""`--h5-layout single`: gathers finished stacks into the one file.

Each stack is first a file of its own in the state, so a killed run loses none. The single file is
built under another name, so there is never one that will not open.
"""

from itertools import groupby
from pathlib import Path

from medprep.conversion.request import PART, PARTS
from medprep.converted.journal import SINGLE_FILE_STACKS, single_file_stacks, stacks_in
from medprep.converted.layout import DATASET
from medprep.errors import OutputError, UsageError
from medprep.store.destination import Destination, digest_stream
from medprep.store.ledger import Ledger
from medprep.store.records import SINGLE_FILE, encode
from medprep.store.writer import digest_of


def build_single_file(ledger: Ledger) -> None:
    """Rebuild the file if a stack is new, changed or pruned. The others are copied from it."""
    journal, destination = ledger.journal, ledger.destination
    parts = {
        name: output
        for name, stack in sorted(stacks_in(journal), key=lambda pair: pair[0])
        for output in stack.outputs
        if output.format == PART
    }
    exists = destination.disk.listings()
    before = (
        single_file_stacks(journal) if destination.disk.exists(destination.path(DATASET)) else {}
    )
    homes = {
        name: part.name if is_new else DATASET
        for name, part in parts.items()
        if (is_new := exists(destination.path(part.name))) or before.get(name) == part.made_from
    }
    digests = {name: parts[name].made_from for name in homes}
    if digests == before and {*homes.values()} <= {DATASET}:
        return
    refuse_changed_dataset(ledger)
    with ledger.publishing(SINGLE_FILE, DATASET) as scratch:
        _gather(ledger, homes, scratch)
        if SINGLE_FILE not in journal.entries and not ledger.force:
            _refuse_other_bytes(destination, scratch)
    journal.put(SINGLE_FILE_STACKS, encode(digests))
    journal.save()


def refuse_changed_dataset(ledger: Ledger) -> None:
    """Raise if the file was edited. That reads all of it, so ask only if it is to be replaced."""
    if SINGLE_FILE_STACKS in ledger.journal.entries:  # without it, the file is known to be damaged
        ledger.refuse_if_changed(ledger.recorded(SINGLE_FILE))


def remove_parts(destination: Destination) -> None:
    """Remove the stacks that waited to be gathered."""
    for part in list(destination.disk.files_under(destination.path(PARTS))):
        destination.disk.remove(part)


def _gather(ledger: Ledger, homes: dict[str, str], scratch: Path) -> None:
    """Copy each stack from the file that holds it."""
    from medprep.formats.hdf5 import copy_stacks, creating_single_file

    destination = ledger.destination
    with creating_single_file(scratch) as root:
        for home, names in groupby(homes, homes.__getitem__):
            with destination.disk.open(destination.path(home)) as file:
                absent = copy_stacks(file, names, root)
            if absent:
                ledger.journal.drop(SINGLE_FILE_STACKS)
                raise OutputError(f"{destination.locate(home)} lacks {absent[0]}: run again.")


def _refuse_other_bytes(destination: Destination, scratch: Path) -> None:
    """A file of which there is no record is taken over only if it is the very same."""
    if (present := digest_of(destination, DATASET)) is None:
        return
    with scratch.open("rb") as file:
        if digest_stream(file)[1] != present:
            raise UsageError(
                f"{destination.locate(DATASET)} is in the way, and there is no record of it. "
                "Rename or delete it, and run the command again: finished work is kept."
            )
