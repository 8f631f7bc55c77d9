"""What an output folder holds beyond its manifest: earlier outputs, and killed workers' litter."""

import logging
from collections import Counter

from medprep.recipe import PIXEL_FORMATS
from medprep.records import Output, decode_output, encode
from medprep.storage.destination import STATE, Destination, digest_stream
from medprep.storage.journal import Journal
from medprep.tasks.convert.request import PART, Request
from medprep.tasks.convert.state import JOINED, JOINED_STACKS, STACK, records_in, stacks_in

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

    def sort_out(outputs: list[Output], gone: bool) -> list[Output]:
        spare = [output for output in outputs if gone or output.format not in formats]
        left["pruned" if prune else "spare"] += len(spare)
        for output in spare if prune else ():
            remove_own(destination, output)
        return [output for output in outputs if not (prune and output in spare)]

    for record in records_in(journal):
        gone = record.source not in sources
        if not (
            gone
            or record.reason == "excluded"
            or any(o.format not in formats for o in record.outputs)
        ):
            continue
        kept = sort_out(record.outputs, gone)
        if record.reason == "excluded" and not gone:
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
    "unselected": f"%s earlier outputs are of files not selected now. {_AS_THEN}.",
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


def sweep(destination: Destination, shard: str) -> None:
    """Remove the temporary files of killed workers: this shard's, or with no shard, everyone's."""
    disk = destination.disk
    if not disk.is_local:  # an upload appears whole or not at all
        return
    mark = f".medprep-{disk.writer}{'-' if shard else ''}"
    folders = (destination.path(name) for name in (*FOLDERS, f"{STATE}/parts", f"{STATE}/convert"))
    for path in [*disk.names(""), *(p for f in folders for p in disk.files_under(f))]:
        if path.rpartition("/")[2].startswith(mark) and path.endswith(".tmp"):
            disk.remove(path)
