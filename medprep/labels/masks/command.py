"""The steps of `medprep masks`, in order."""

import os
from collections import deque
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from medprep.errors import InputError, UsageError, suggest
from medprep.labels.masks.ledger import Ledger
from medprep.labels.masks.listing import Listing
from medprep.labels.masks.plan import LAYOUTS, MaskFile, label_values, plan_files
from medprep.labels.masks.recognise import Flags, choose_dialect, recognise_data_set
from medprep.labels.masks.render import Render, Style
from medprep.labels.masks.targets import aim_at_manifest, aim_at_sources, resize
from medprep.labels.readers.coco import is_json, read_coco
from medprep.labels.readers.run_table import read_rle_table
from medprep.labels.runs.codec import Size, check_size
from medprep.labels.runs.dialects import DIALECTS, Dialect
from medprep.privacy.keys import read_key
from medprep.runner.pool import Pool
from medprep.settings import parse_size
from medprep.store.cells import write_csv
from medprep.store.destination import STATE, Destination, Location, is_url
from medprep.store.journal import Journal
from medprep.store.lock import lock
from medprep.summary import Progress, Summary, Tally

FORMATS = ("png", "npy", "h5")


def masks(
    table: Location,
    *,
    out: Location | None = None,
    images: Location | bool = True,
    source_size: str | int | Size | None = None,
    dialect: str | None = None,
    order: str | None = None,
    base: int | None = None,
    relative: bool | None = None,
    layout: str = "binary",
    format: str = "png",
    size: str | int | Size | None = None,
    fit: str = "pad",
    skip_empty: bool = False,
    id_column: str | None = None,
    class_column: str | None = None,
    rle_column: str | Sequence[str] = (),
    key_file: Location | None = None,
    force: bool = False,
    prune: bool = False,
    dry_run: bool = False,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> Summary:
    """Decode a table of runs into mask files and `masks.csv`, doing only what is not done yet.

    The arguments are the command's flags. `images` is a folder, a manifest, True to look beside the
    table, or False to look nowhere.
    """
    check_choice("--layout", layout, LAYOUTS)
    check_choice("--format", format, FORMATS)
    check_choice("--fit", fit, ("pad", "stretch", "crop"))
    DIALECTS["kaggle"].but(order, base, relative)
    flags = Flags(Dialect.named(dialect) if dialect else None, order, base, relative)
    given, fitted = limited_size(source_size, "--source-size"), limited_size(size, "--size")
    manifest = None
    if not isinstance(images, bool) and (is_url(images) or os.path.isfile(images)):
        manifest = images
    if manifest and fitted:
        raise UsageError("The manifest sets the size of the masks: leave out --size.")
    if key_file and not manifest:
        raise UsageError("--key-file needs --images with the pseudonymised manifest.")
    destination = _find_destination(table, manifest, out)
    pseudonyms = read_key(key_file, destination) if key_file else None

    rle_columns = [rle_column] if isinstance(rle_column, str) else rle_column
    path = Path(table)
    runs = (
        read_coco(path)
        if is_json(path)
        else read_rle_table(path, id_column, class_column, rle_columns)
    )
    with Pool(jobs) as pool:
        if manifest:
            targets = aim_at_manifest(runs, manifest, given, pseudonyms)
        else:
            known = flags.dialect or recognise_data_set(runs)
            targets = aim_at_sources(runs, images, given, known, pool)
        if fitted:
            resize(targets, fitted, fit)
        choice = choose_dialect(runs, targets, flags)
        values = label_values(runs.classes) if layout == "labels" else ()
        listing = Listing(
            plan_files(runs, targets, layout, format),
            Style(choice.dialect, layout, format, skip_empty, values),
            destination.path("masks"),
            choice.notes,
            runs.row_word,
            has_sources=bool(manifest),
            is_moved=bool(manifest or fitted),
        )
        run = _Run(destination, listing, pool, bool(pseudonyms), force, prune, dry_run, progress)
        summary = run.carry_out()
    summary.details |= {"dialect": choice.dialect.code, "classes": runs.classes}
    if values:
        summary.details["values"] = dict(zip(runs.classes, values, strict=True))
    return summary


def check_choice(flag: str, typed: str, choices: Sequence[str]) -> None:
    if typed not in choices:
        raise UsageError(f"{flag} {typed}: there is no such choice. {suggest(typed, choices)}")


def limited_size(typed: str | int | Size | None, flag: str) -> Size | None:
    try:
        return None if typed is None else check_size(parse_size(typed, flag))
    except InputError as error:
        raise UsageError(f"{flag}: {error}.") from None


def _find_destination(
    table: Location, manifest: Location | None, out: Location | None
) -> Destination:
    if manifest and out is None:
        destination = Destination.of_table(manifest)
    else:
        destination = Destination.for_input(table, out, table=True)
    if Path(destination.locate("masks.csv")).resolve() == Path(table).resolve():
        raise UsageError(f"The output would replace the input, {table}. Choose another --out.")
    destination.disk.writer = "masks"
    return destination


@dataclass(frozen=True)
class _Run:
    destination: Destination
    listing: Listing
    pool: Pool
    is_pseudonymous: bool
    force: bool
    prune: bool
    dry_run: bool
    progress: Progress | None

    def carry_out(self) -> Summary:
        destination, files, tally = self.destination, self.listing.files, Tally()
        if not self.dry_run:
            destination.claim("masks", "masks.csv")
        with (
            nullcontext() if self.dry_run else lock(destination, "masks"),
            Journal(destination, "masks") as journal,
        ):
            ledger = Ledger(destination, journal, self.listing.style, self.is_pseudonymous)
            obsolete = ledger.find_obsolete(files, self.prune)
            pending = sum(len(file.classes) for file in files if file.made is None)
            work = ledger.find_work(files, self.force)
            if self.dry_run:
                self._make(work, None)
                deque(self.listing.rows(tally), maxlen=0)
            else:
                self._clear_the_way(ledger, obsolete, bool(work))
                self._make(work, ledger)
                if self.is_pseudonymous and (work or obsolete):
                    journal.compact()  # its old lines may name masks by original ids
                with destination.updating("masks.csv") as scratch:
                    write_csv(scratch, self.listing.columns, self.listing.rows(tally))
                destination.disk.flush()
        summary = tally.summary()
        summary.unchanged = pending - sum(len(file.classes) for file in work)
        summary.details = {"files_to_make": len(work), "files_to_remove": len(obsolete)}
        if lost := sum(e.lost for file in files if file.made for e in file.made.extents):
            summary.details["pixels_lost_to_overlap"] = lost
        if not self.dry_run:
            summary.outputs = [destination.locate("masks"), destination.locate("masks.csv")]
        return summary

    def _clear_the_way(self, ledger: Ledger, obsolete: list[str], has_work: bool) -> None:
        disk, path = self.destination.disk, self.destination.path
        if has_work or obsolete:  # if this run is cut short, no table describes a mix of two
            disk.remove(path("masks.csv"))
        for folder in ("", path(f"{STATE}/masks"), path(f"{STATE}/claims")):
            disk.sweep(folder)
        ledger.sweep()
        ledger.remove(obsolete)

    def _make(self, files: list[MaskFile], ledger: Ledger | None) -> None:
        """Without a ledger, decode and write nothing."""
        by_name = {file.name: file for file in files}
        job = Render(self.listing.style, self.destination if ledger else None)
        results = self.pool.map(job, map(MaskFile.work, files), ledger.begin if ledger else None)
        for done, (work, made) in enumerate(results, 1):
            by_name[work.name].made = made
            if ledger:
                ledger.record(work, made)
            if self.progress:
                self.progress(done, len(files))
