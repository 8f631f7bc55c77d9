"""The end of a conversion, and of `merge`: leftovers, the single HDF5 file, then the manifest."""

import logging

from medprep.errors import UsageError
from medprep.records import Output, encode
from medprep.storage.cells import write_csv
from medprep.storage.destination import digest_stream
from medprep.summary import Summary
from medprep.tasks.convert.housekeeping import output_names
from medprep.tasks.convert.joining import join_stacks
from medprep.tasks.convert.leftovers import tidy
from medprep.tasks.convert.manifest import Manifest
from medprep.tasks.convert.request import PART, Request
from medprep.tasks.convert.state import MANIFEST, State

log = logging.getLogger(__name__)


def finish(
    request: Request, state: State, sources: list[tuple[str, str]], prune: bool, wrote: bool
) -> Summary:
    """`wrote`: some output changed, so the manifest is renewed even if its rows are the same."""
    destination, journal = request.destination, state.journal
    manifest = Manifest(request, sources, state.get, journal)
    if journal.had_entries:
        tidy(request, journal, {name for name, _ in sources}, manifest.stacks, prune)
    if PART in request.formats:
        join_stacks(destination, journal)
    path = destination.path("manifest.csv")
    with (
        destination.disk.building(path)
        if wrote
        else destination.updating("manifest.csv") as scratch
    ):
        write_csv(scratch, manifest.columns, manifest.rows())
        with scratch.open("rb") as file:
            entry = encode(Output("manifest.csv", "csv", 0, "manifest", *digest_stream(file)))
    if journal.entries.get(MANIFEST) != entry:
        journal.put(MANIFEST, entry)
    summary = manifest.tally.summary()
    summary.outputs = [
        destination.locate(n) for n in (*output_names(request.recipe), "manifest.csv")
    ]
    summary.details["stacks"] = len(manifest.stacks)
    warn_of_burned_in_text(summary)
    return summary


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
