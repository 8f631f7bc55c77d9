"""The journal's records of a command's tasks, matched to the tasks that it has now."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence

from medprep.store.ledger import Ledger
from medprep.store.records import LEFT_OVER, TABLE, Output, TaskRecord, decode_task, encode
from medprep.store.writer import left_behind


class TaskRecords:
    """Changes stay in memory until `save`. `names` gives the files that each task may write."""

    def __init__(self, ledger: Ledger, names: Mapping[str, Sequence[str]]) -> None:
        self._ledger, self._names = ledger, names
        entries = ledger.journal.entries
        self.by_id = {
            record_id: decode_task(record_id, entries[record_id])
            for record_id in entries
            if record_id != TABLE
        }
        self.left_over: dict[str, TaskRecord] = {}
        """By name: the files that their task has given up. Another task may take one over."""
        self.littered: set[str] = set()
        """The folders in which a dead worker may have left temporary files."""
        if (table := ledger.recorded(TABLE)) and table.name != ledger.table:
            self.left_over[table.name] = TaskRecord(outputs=[table])
        self._salvage()
        self._release_names()

    def outputs_of(self, record_id: str) -> list[Output]:
        """Return the recorded files that have the names of a task."""
        own = self.by_id[record_id].outputs if record_id in self.by_id else []
        taken_over = (
            self.left_over[name] for name in self._names[record_id] if name in self.left_over
        )
        return own + [record.outputs[0] for record in taken_over]

    def forget(self, gone: Container[str]) -> None:
        """Take files off the records."""
        for record in self.by_id.values():
            record.outputs = [output for output in record.outputs if output.name not in gone]
        self.left_over = {name: r for name, r in self.left_over.items() if name not in gone}

    def save(self) -> None:
        """Make the journal hold these records, and no others."""
        journal = self._ledger.journal
        records = {LEFT_OVER + name: r for name, r in self.left_over.items()} | self.by_id
        for record_id, record in records.items():
            if (
                journal.entries.get(record_id) != (entry := encode(record))
                or record_id in journal.unfinished
            ):
                journal.put(record_id, entry)
        for record_id in (journal.entries.keys() | journal.unfinished) - records.keys() - {TABLE}:
            journal.drop(record_id)

    def put(self, record_id: str, record: TaskRecord) -> None:
        """Store the record of a task that has just run, at once."""
        self._ledger.journal.put(record_id, encode(record))
        for name in self._names[record_id]:
            if name in self.left_over:
                self._ledger.journal.drop(LEFT_OVER + name)

    def _salvage(self) -> None:
        """Take what a killed run wrote into the records, as due to be redone."""
        ledger, unfinished = self._ledger, self._ledger.journal.unfinished
        if not unfinished:
            return
        owners = {
            output.name: record_id for record_id, r in self.by_id.items() for output in r.outputs
        }
        found: defaultdict[str, dict[str, Output]] = defaultdict(dict)
        seen: set[str] = set()
        for record_id in sorted(unfinished):
            self.by_id.setdefault(record_id, TaskRecord()).inputs = ""
            begun = ledger.begun(record_id)
            # Release 0.1 noted no names: its only tasks were masks, with their file for an id.
            for name in set(begun.names if begun.time else [f"masks/{record_id}"]) - seen:
                seen.add(name)
                self.littered.add(name.rpartition("/")[0])
                owner = owners.get(name, record_id)
                is_open = owner in unfinished or owner.startswith(LEFT_OVER)
                if is_open and (output := left_behind(ledger.destination, name, begun.time)):
                    found[owner][name] = output
        for record_id, outputs in found.items():
            record = self.by_id[record_id]
            record.outputs = list(({o.name: o for o in record.outputs} | outputs).values())

    def _release_names(self) -> None:
        """Set apart each file whose task is gone, or no longer has that name."""
        for record_id, record in list(self.by_id.items()):
            names = set(self._names.get(record_id, ()))
            for output in record.outputs:
                if output.name not in names:
                    self.left_over[output.name] = TaskRecord(
                        pseudonymous=record.pseudonymous, outputs=[output]
                    )
                    record.inputs = record.inputs and "renamed"
            record.outputs = [output for output in record.outputs if output.name in names]
            if record_id not in self._names:
                del self.by_id[record_id]
