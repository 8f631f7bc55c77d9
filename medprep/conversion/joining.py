"""`--h5-layout single`: joins finished stacks into the one file.

Each stack is first a file of its own in the state, so a killed run loses none. The joined file is
built under another name, so there is never one that will not open.
"""

from itertools import groupby

from medprep.conversion.request import DATASET, PART
from medprep.conversion.state import JOINED, JOINED_STACKS, joined_stacks, stacks_in
from medprep.errors import OutputError
from medprep.records import Output, encode
from medprep.store.destination import Destination, digest_stream
from medprep.store.journal import Journal


def join_stacks(destination: Destination, journal: Journal) -> None:
    disk, path = destination.disk, destination.path(DATASET)
    parts = {
        name: output
        for name, stack in sorted(stacks_in(journal), key=lambda pair: pair[0])
        for output in stack.outputs
        if output.format == PART
    }
    exists, before = disk.census(), joined_stacks(journal) if disk.exists(path) else {}
    homes = {name: destination.path(part.name) for name, part in parts.items()}
    waiting = [home for home in homes.values() if exists(home)]
    homes = {
        name: home if exists(home) else path
        for name, home in homes.items()
        if exists(home) or before.get(name) == parts[name].key
    }
    keys = {name: parts[name].key for name in homes}
    if waiting or keys != before:
        from medprep.formats.hdf5 import joining

        with disk.building(path) as scratch:
            with joining(scratch) as joiner:
                for home, names in groupby(homes, homes.__getitem__):
                    with disk.open(home) as file:
                        absent = joiner.add(file, names)
                    if absent:
                        journal.drop(JOINED_STACKS)
                        raise OutputError(f"{disk.locate(home)} lacks {absent[0]}: run again.")
            with scratch.open("rb") as file:
                size, digest = digest_stream(file)
        journal.put(JOINED, encode(Output(DATASET, "h5", 0, "joined", size, digest)))
        journal.put(JOINED_STACKS, encode(keys))
        journal.save()
