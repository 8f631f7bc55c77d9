"""`medprep scan`: what is in a tree, from headers alone."""

from collections.abc import Iterable, Iterator

from medprep.conversion.catalogue import Catalogue
from medprep.conversion.dispatch import Dispatcher
from medprep.conversion.exclusions import Exclusions
from medprep.conversion.inputs import open_key, refuse_no_images, walk
from medprep.conversion.jobs import ScanJob
from medprep.conversion.label_files import link_label_files
from medprep.conversion.plan import Planner
from medprep.conversion.refusals import refuse_originals
from medprep.conversion.request import Request
from medprep.conversion.scan_tables import INDEX_COLUMNS, STACK_COLUMNS, ScanTables
from medprep.inputs.dicom.dictionary import parse_tag
from medprep.lists import as_list
from medprep.privacy.keys import Originals
from medprep.recipe import Recipe
from medprep.runner.workers import Workers
from medprep.sources.kinds import open_tree
from medprep.sources.tree import Source
from medprep.store.destination import Destination, Location
from medprep.store.ledger import open_ledger
from medprep.summary import Progress, Summary

_INDEX, _STACKS = "index.csv", "stacks.csv"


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
    """Write `index.csv` with a row for each file, and `stacks.csv` with one for each stack.

    No pixel is decoded, and a second call reads only the files that are new or changed.

    Args:
        src: A folder, a file, a zip archive, or the URL of one.
        out: The folder or URL for the tables. By default they go beside `src`, named after it.
        tag: Attributes to add as columns, by keyword or as eight hex digits.
        input: What to read: `"dicom"`, `"png"` or `"tiff"`.
        stack_by: What makes one stack, as for `convert`.
        privacy: `"scrub"`, `"keep"` or `"pseudonymise"`, as for `convert`.
        key_file: The secret for `"pseudonymise"`. It is made if it does not exist.
        force: Read every header again, and replace tables that were changed since.
        dry_run: Count, and write nothing.
        jobs: The number of worker processes; by default, one for each core.
        timeout: The seconds after which a file that hangs is given up.
        progress: Called with the files done and the files known so far.

    Returns:
        The number of files by outcome. Its details count patients, stacks, modalities and so on.

    >>> scan("sample_data/train_images", out="index", tag=["SliceThickness"]).ok > 0
    True
    """
    recipe = Recipe(input=input, stack_by=stack_by, privacy=privacy, allow_burned_in=True)
    recipe.check_key(key_file is not None)
    typed = dict.fromkeys(as_list(tag))
    tags = tuple(one for one in typed if one not in INDEX_COLUMNS)
    for one in tags:
        parse_tag(one, "--tag")
    tree, destination = open_tree(src), Destination.for_input(src, out)
    if key_file is None and not dry_run:
        refuse_originals(destination)
    pseudonyms = open_key(key_file, destination, dry_run)
    request = Request(tree, destination, recipe, pseudonyms, tags=tags)
    originals = Originals(key_file) if key_file and not dry_run else None
    sources, found = walk(request, src), dict[str, Source]()

    def measured() -> Iterator[Source]:
        for source in sources:
            found[source.name] = source
            yield source

    with (
        open_ledger(destination, "scan", _INDEX, [_STACKS], force=force, dry_run=dry_run) as ledger,
        Workers(jobs, timeout) as workers,
    ):
        planner, journal = Planner(ledger, request), ledger.journal
        dispatcher = Dispatcher(planner, workers, progress, originals, ScanJob(request))
        journal.held = True
        admitted = dispatcher.read_to_first_image(dispatcher.admit(measured(), Exclusions()))
        refuse_no_images(planner, dispatcher.names, src)
        journal.held = dry_run
        dispatcher.read_headers(admitted)
        if originals:
            originals.save()
        gone = [key for key in journal.entries if key not in found and not key.startswith("/")]
        for name in gone:
            journal.drop(name)
        catalogue = Catalogue(dispatcher.sources, planner.record, recipe.stack_by, skip_copies=True)
        links = link_label_files(dispatcher, catalogue, src, found, progress)
        if (gone or dispatcher.redone) and not dry_run:
            journal.compact()  # so that no name, and no --tag, outlives the tables that showed it
        tables = ScanTables(catalogue, planner.record, found, links, request)
        ledger.publish(STACK_COLUMNS, tables.stack_rows(), name=_STACKS)
        ledger.publish((*INDEX_COLUMNS, *tags), tables.index_rows())
    summary = tables.summary()
    summary.unchanged = dispatcher.unchanged
    summary.outputs = [] if dry_run else [destination.locate(name) for name in (_INDEX, _STACKS)]
    return summary
