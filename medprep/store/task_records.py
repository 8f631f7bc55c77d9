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
        self.by_key = {key: decode_task(key, entries[key]) for key in entries if key != TABLE}
        self.left_over: dict[str, TaskRecord] = {}
        """By name: the files that their task has given up. Another task may take one over."""
        self.littered: set[str] = set()
        """The folders in which a dead worker may have left temporary files."""
        if (table := ledger.recorded(TABLE)) and table.name != ledger.table:
            self.left_over[table.name] = TaskRecord(outputs=[table])
        self._salvage()
        self._release_names()

    def outputs_of(self, key: str) -> list[Output]:
        """Return the recorded files that have the names of a task."""
        own = self.by_key[key].outputs if key in self.by_key else []
        taken_over = (self.left_over[name] for name in self._names[key] if name in self.left_over)
        return own + [record.outputs[0] for record in taken_over]

    def forget(self, gone: Container[str]) -> None:
        """Take files off the records."""
        for record in self.by_key.values():
            record.outputs = [output for output in record.outputs if output.name not in gone]
        self.left_over = {name: r for name, r in self.left_over.items() if name not in gone}

    def save(self) -> None:
        """Make the journal hold these records, and no others."""
        journal = self._ledger.journal
        records = {LEFT_OVER + name: r for name, r in self.left_over.items()} | self.by_key
        for key, record in records.items():
            if journal.entries.get(key) != (entry := encode(record)) or key in journal.unfinished:
                journal.put(key, entry)
        for key in (journal.entries.keys() | journal.unfinished) - records.keys() - {TABLE}:
            journal.drop(key)

    def put(self, key: str, record: TaskRecord) -> None:
        """Store the record of a task that has just run, at once."""
        self._ledger.journal.put(key, encode(record))
        for name in self._names[key]:
            if name in self.left_over:
                self._ledger.journal.drop(LEFT_OVER + name)

    def _salvage(self) -> None:
        """Take what a killed run wrote into the records, as due to be redone."""
        ledger, unfinished = self._ledger, self._ledger.journal.unfinished
        if not unfinished:
            return
        owners = {output.name: key for key, r in self.by_key.items() for output in r.outputs}
        found: defaultdict[str, dict[str, Output]] = defaultdict(dict)
        seen: set[str] = set()
        for key in sorted(unfinished):
            self.by_key.setdefault(key, TaskRecord()).inputs = ""
            begun = ledger.begun(key)
            # Release 0.1 noted no names: its only tasks were masks, keyed by their file.
            for name in set(begun.names if begun.time else [f"masks/{key}"]) - seen:
                seen.add(name)
                self.littered.add(name.rpartition("/")[0])
                owner = owners.get(name, key)
                is_open = owner in unfinished or owner.startswith(LEFT_OVER)
                if is_open and (output := left_behind(ledger.destination, name, begun.time)):
                    found[owner][name] = output
        for key, outputs in found.items():
            record = self.by_key[key]
            record.outputs = list(({o.name: o for o in record.outputs} | outputs).values())

    def _release_names(self) -> None:
        """Set apart each file whose task is gone, or no longer has that name."""
        for key, record in list(self.by_key.items()):
            names = set(self._names.get(key, ()))
            for output in record.outputs:
                if output.name not in names:
                    self.left_over[output.name] = TaskRecord(
                        pseudonymous=record.pseudonymous, outputs=[output]
                    )
                    record.inputs = record.inputs and "renamed"
            record.outputs = [output for output in record.outputs if output.name in names]
            if key not in self._names:
                del self.by_key[key]
