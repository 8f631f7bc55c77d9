"""`medprep scan`: what is in a tree, from headers alone."""

import tempfile
from collections.abc import Iterable
from contextlib import ExitStack

from medprep.conversion.finishing import refuse_nothing
from medprep.conversion.housekeeping import refuse_originals
from medprep.conversion.request import Request
from medprep.conversion.scan_tables import INDEX_COLUMNS, STACK_COLUMNS, ScanTables
from medprep.conversion.selection import Exclusions
from medprep.conversion.session import Session
from medprep.conversion.sourcing import open_key, output_of, walk
from medprep.conversion.state import State
from medprep.dicom.dictionary import parse_tag
from medprep.privacy.keys import Originals
from medprep.recipe import Recipe
from medprep.runner.pool import Pool
from medprep.sources.kinds import open_tree
from medprep.store.cells import write_csv
from medprep.store.destination import Destination, Location
from medprep.store.disk import Disk
from medprep.store.journal import Journal
from medprep.store.lock import lock
from medprep.summary import Progress, Summary


def scan(
    src: Location,
    *,
    out: Location | None = None,
    tag: Iterable[str] = (),
    input: str = "dicom",
    stack_by: str = "geometry",
    privacy: str = "scrub",
    key_file: Location | None = None,
    force: bool = False,
    dry_run: bool = False,
    jobs: int | None = None,
    timeout: float | None = None,
    progress: Progress | None = None,
) -> Summary:
    """Write `index.csv`, a row a file, and `stacks.csv`, a row a stack. No pixel is decoded.

    >>> scan("train_images", tag=["SeriesDescription"]).details["stacks"]  # doctest: +SKIP
    2019
    """
    recipe = Recipe(input=input, stack_by=stack_by, privacy=privacy, allow_burned_in=True)
    recipe.check_key(key_file is not None)
    tags = tuple(
        t for t in dict.fromkeys([tag] if isinstance(tag, str) else tag) if t not in INDEX_COLUMNS
    )
    for typed in tags:
        parse_tag(typed, "--tag")
    tree, destination = open_tree(src), output_of(src, out, "scan")
    if key_file is None and not dry_run:
        refuse_originals(destination)
    pseudonyms = open_key(key_file, destination, dry_run)
    with ExitStack() as held:
        if dry_run:
            destination = Destination(Disk(held.enter_context(tempfile.TemporaryDirectory())))
        request = Request(tree, destination, recipe, pseudonyms, tags=tags)
        sources = walk(request, src)
        destination.claim("index.csv", "stacks.csv")
        held.enter_context(lock(destination, "scan"))
        destination.disk.sweep("")
        journal = held.enter_context(Journal(destination, "scan"))
        originals = Originals(key_file) if key_file and not dry_run else None
        pool = held.enter_context(Pool(jobs, timeout))
        session = Session(request, State(journal, request, force), pool, originals, progress)
        sizes: dict[str, int] = {}
        measured = (source for source in sources if sizes.setdefault(source.name, source.size) >= 0)
        unread = session.read_headers(session.admit(measured, Exclusions(None, src)))
        if originals:
            originals.save()
        for name in (gone := journal.entries.keys() - sizes.keys()):
            journal.drop(name)
        if gone or session.causes:
            journal.compact()  # so that no name, and no --tag, outlives the tables that showed it
        tables = ScanTables(session.sources, session.state.get, sizes, tags, recipe.stack_by)
        with destination.updating("stacks.csv") as scratch:
            write_csv(scratch, STACK_COLUMNS, tables.stack_rows())
        with destination.updating("index.csv") as scratch:
            write_csv(scratch, (*INDEX_COLUMNS, *tags), tables.index_rows())
    summary = tables.summary()
    summary.unchanged = unread
    summary.outputs = (
        [] if dry_run else [destination.locate(n) for n in ("index.csv", "stacks.csv")]
    )
    refuse_nothing(summary, src)
    return summary
