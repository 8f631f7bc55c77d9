"""The end of a conversion, and of `merge`: leftovers, the single HDF5 file, then the manifest."""

import logging

import xxhash
from msgspec import Struct, json

from medprep.conversion.housekeeping import output_names
from medprep.conversion.joining import join_stacks
from medprep.conversion.leftovers import remove_parts, tidy
from medprep.conversion.manifest import Manifest
from medprep.conversion.request import PART, Request
from medprep.conversion.state import CONCLUSION, JOINED_STACKS, MANIFEST, STACK, State
from medprep.errors import UsageError
from medprep.records import Output, decode_output, encode
from medprep.store.cells import write_csv
from medprep.store.destination import Destination, digest_stream
from medprep.store.journal import Journal
from medprep.summary import Summary
from medprep.version import __version__

log = logging.getLogger(__name__)


class _Conclusion(Struct, array_like=True):
    """How the last run ended. One with the same records ends the same, and need not work it out."""

    records: str  # digest
    summary: Summary
    is_tidy: bool


def finish(
    request: Request, state: State, sources: list[tuple[str, str]], prune: bool, wrote: bool
) -> Summary:
    """`wrote`: some output changed, so the manifest is renewed even if its rows are the same."""
    destination, journal = request.destination, state.journal
    names = {name for name, _ in sources}
    wrote = wrote or bool(journal.unfinished)
    state.salvage_the_rest()
    entry = journal.entries.get(CONCLUSION)
    last = json.decode(entry, type=_Conclusion) if entry and not wrote else None
    if not (
        last
        and last.is_tidy
        and last.records == _digest(request, journal, names)
        and _manifest_holds(destination, journal)
    ):
        manifest = Manifest(request, sources, state.get, journal)
        is_tidy = not state.had_records or tidy(request, journal, names, manifest.stacks, prune)
        if PART in request.formats:
            join_stacks(destination, journal)
        remove_parts(destination)
        with destination.updating("geometry.jsonl") as scratch:
            manifest.write_geometry(scratch)
        _write(destination, journal, manifest, renew=wrote)
        last = _Conclusion(_digest(request, journal, names), manifest.tally.summary(), is_tidy)
        last.summary.details["stacks"] = len(manifest.stacks)
        if encode(last) != entry:
            journal.put(CONCLUSION, encode(last))
    summary = last.summary
    summary.outputs = [
        destination.locate(n) for n in (*output_names(request.recipe), "manifest.csv")
    ]
    warn_of_burned_in_text(summary)
    return summary


def _write(destination: Destination, journal: Journal, manifest: Manifest, renew: bool) -> None:
    name = "manifest.csv"
    with (
        destination.disk.building(destination.path(name))
        if renew
        else destination.updating(name) as scratch
    ):
        write_csv(scratch, manifest.columns, manifest.rows())
        with scratch.open("rb") as file:
            entry = encode(Output(name, "csv", 0, "manifest", *digest_stream(file)))
    if journal.entries.get(MANIFEST) != entry:
        journal.put(MANIFEST, entry)


def _digest(request: Request, journal: Journal, names: set[str]) -> str:
    """Of all that the manifest is made from."""
    hasher = xxhash.xxh3_64(f"{__version__}{request.asked}{request.destination.lead!a}".encode())
    for key, entry in journal.entries.items():
        if key in names or key.startswith((STACK, JOINED_STACKS)):
            hasher.update(entry)
    return hasher.hexdigest()


def _manifest_holds(destination: Destination, journal: Journal) -> bool:
    try:
        written = decode_output(journal.entries[MANIFEST])
        with destination.disk.open(destination.path(written.name)) as file:
            return digest_stream(file) == (written.size, written.digest)
    except (KeyError, OSError):
        return False


def warn_of_burned_in_text(summary: Summary) -> None:
    for finding in summary.findings:
        if finding.code == "burned-in":
            log.warning(
                "Burned-in text is marked in %s of the images, such as %s. Pixels are not "
                "cleaned; --skip burned-in leaves them out.",
                f"{finding.count:,}",
                finding.example,
            )


def refuse_nothing(summary: Summary, src: object) -> None:
    if summary.ok or summary.failed:
        return
    found = [f for f in summary.findings if f.kind == "skipped"]
    reasons = "; ".join(f"{f.count:,} {f.code} (e.g. {f.example}: {f.message})" for f in found)
    is_plain = any(f.example.lower().endswith((".png", ".tif", ".tiff")) for f in found)
    advice = (
        "For PNG or TIFF files, add --input png or tiff."
        if is_plain
        else "Check the path and selection."
    )
    raise UsageError(f"No image was found in {src}: {reasons}. {advice}")
