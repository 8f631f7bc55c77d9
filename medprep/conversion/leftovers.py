"""What an output folder holds beyond its manifest: earlier outputs, and killed workers' litter."""

import logging
from collections import Counter
from functools import cache

from medprep.conversion.request import PART, PARTS, Request
from medprep.conversion.state import JOINED, JOINED_STACKS, STACK, records_in, stacks_in
from medprep.recipe import PIXEL_FORMATS
from medprep.records import Output, decode_output, decode_record, encode
from medprep.store.destination import CLAIMS, STATE, Destination, digest_stream
from medprep.store.journal import Journal

log = logging.getLogger(__name__)

FOLDERS = (*PIXEL_FORMATS, "json")


def tidy(
    request: Request,
    journal: Journal,
    sources: set[str],
    stacks: set[str],
    prune: bool,
    formats: frozenset[str] | None = None,
) -> bool:
    """Prune, or else point out, the outputs that the manifest does not list. True if none stay."""
    formats = request.formats if formats is None else formats
    destination, left = request.destination, Counter[str]()
    unselected = set()

    @cache
    def is_out_of_sight(path: str) -> bool:
        """Under a folder that could not be read, or a link to nowhere: not known to be gone."""
        if not (folder := path.rpartition("/")[0]):
            return False
        if folder in sources:
            return decode_record(journal.entries[folder]).reason == "unreadable"
        return is_out_of_sight(folder)

    def sort_out(outputs: list[Output], gone: bool) -> list[Output]:
        spare = [output for output in outputs if gone or output.format not in formats]
        if not spare:
            return outputs
        left["pruned" if prune else "spare"] += len(spare)
        for output in spare if prune else ():
            remove_own(destination, output)
        return [output for output in outputs if not (prune and output in spare)]

    for record in records_in(journal):
        is_listed = record.source in sources
        is_unselected = record.reason == "excluded" if is_listed else is_out_of_sight(record.source)
        gone = not is_listed and not is_unselected
        kept = sort_out(record.outputs, gone)
        if is_unselected:
            unselected.add(record.source)
            left["unselected"] += sum(output.format in formats for output in kept)
        if gone and not kept:
            journal.drop(record.source)
        elif len(kept) < len(record.outputs):
            record.outputs = kept
            journal.put(record.source, encode(record))
    for name, stack in stacks_in(journal):
        gone = name not in stacks and unselected.isdisjoint(stack.sources)
        kept = sort_out(stack.outputs, gone)
        left["unselected"] += len(kept) if name not in stacks and not gone else 0
        if gone and not kept:
            journal.drop(STACK + name)
        elif len(kept) < len(stack.outputs):
            stack.outputs = kept
            journal.put(STACK + name, encode(stack))
    if prune and PART not in formats and JOINED in journal.entries:
        remove_own(destination, decode_output(journal.entries[JOINED]))
        journal.drop(JOINED)
        journal.drop(JOINED_STACKS)
    if left["pruned"]:
        log.info("Pruned %s outputs.", f"{left['pruned']:,}")
    for kind, words in _LEFT_OVER.items():
        if left[kind]:
            log.warning(words, f"{left[kind]:,}")
    return not any(left[kind] for kind in _LEFT_OVER)


_AS_THEN = "They are not in the manifest, and keep the settings and privacy level of their time"
_LEFT_OVER = {
    "spare": f"%s earlier outputs have no source now, or another format. {_AS_THEN}; --prune "
    "removes them.",
    "unselected": f"%s earlier outputs are of files now unselected or out of reach. {_AS_THEN}.",
}


def remove_own(destination: Destination, output: Output) -> None:
    """Remove a file only if it is still the one that medprep wrote."""
    path = destination.path(output.name)
    try:
        with destination.disk.open(path) as file:
            is_own = digest_stream(file) == (output.size, output.digest)
    except OSError:
        return
    if is_own:
        destination.disk.remove(path)
    else:
        log.warning("%s was changed by something else, and is kept.", destination.disk.locate(path))


def remove_parts(destination: Destination) -> None:
    """The stacks that waited for the single HDF5 file: joined by now, or no longer asked for."""
    for part in list(destination.disk.files_under(destination.path(PARTS))):
        destination.disk.remove(part)


def sweep(destination: Destination, shard: str, workers: bool = True) -> None:
    """Remove a killed run's temporary files: this shard's, or with no shard, everyone's.

    Those of `workers` take a walk through all outputs to find; the parent's are at the top.
    """
    disk = destination.disk
    if not disk.is_local:  # an upload appears whole or not at all
        return
    mark = f".medprep-{disk.writer}{'-' if shard else ''}"
    names = (CLAIMS, f"{STATE}/convert", *((*FOLDERS, PARTS) if workers else ()))
    folders = map(destination.path, names)
    for path in [*disk.names(""), *(p for f in folders for p in disk.files_under(f))]:
        if path.rpartition("/")[2].startswith(mark) and path.endswith(".tmp"):
            disk.remove(path)
    for name in FOLDERS if workers and not shard else ():  # even empty, they are named by ids
        disk.remove_empty_folders(destination.path(name))
