"""`medprep scan`: what is in a tree, from headers alone."""

from collections.abc import Iterator

from medprep.conversion.jobs.jobs import ScanJob
from medprep.conversion.options import ScanOptions
from medprep.conversion.planning.dispatcher import Dispatcher
from medprep.conversion.planning.exclusions import Exclusions
from medprep.conversion.planning.planner import Planner
from medprep.conversion.planning.stack_index import StackIndex
from medprep.conversion.request import Request
from medprep.conversion.scan_links import link_label_files
from medprep.conversion.scan_tables import INDEX_COLUMNS, STACK_COLUMNS, ScanTables
from medprep.conversion.selecting.output_guard import refuse_originals
from medprep.conversion.selecting.walk import open_key, refuse_no_images, walk
from medprep.inputs.dicom.dictionary import parse_tag
from medprep.lists import as_list
from medprep.options import command
from medprep.privacy.keys import Originals
from medprep.recipe import Recipe
from medprep.runner.workers import Workers
from medprep.sources.opening import open_tree
from medprep.sources.tree import Source
from medprep.store.destination import Destination
from medprep.store.ledger import open_ledger
from medprep.summary import Summary

_INDEX, _STACKS = "index.csv", "stacks.csv"


@command(ScanOptions)
def scan(options: ScanOptions) -> Summary:
    """Return the files by outcome. Its details count patients, stacks, modalities and so on.

    >>> scan("sample_data/train_images", out="index", tag=["SliceThickness"]).ok > 0
    True
    """
    settings = {name: getattr(options, name) for name in ("input", "stack_by", "privacy")}
    recipe = Recipe(**settings, allow_burned_in=True)
    recipe.check_key(options.key_file is not None)
    typed = dict.fromkeys(as_list(options.tag))
    tags = tuple(one for one in typed if one not in INDEX_COLUMNS)
    for one in tags:
        parse_tag(one, "--tag")
    tree, destination = open_tree(options.src), Destination.for_input(options.src, options.out)
    if options.key_file is None and not options.dry_run:
        refuse_originals(destination)
    pseudonyms = open_key(options.key_file, destination, options.dry_run)
    request = Request(tree, destination, recipe, pseudonyms, tags=tags)
    originals = Originals(options.key_file) if options.key_file and not options.dry_run else None
    sources, sizes = walk(request, options.src), dict[str, int]()

    def measured() -> Iterator[Source]:
        for source in sources:
            sizes[source.name] = source.size
            yield source

    with (
        open_ledger(destination, "scan", _INDEX, [_STACKS], options) as ledger,
        Workers(options.jobs, options.timeout) as workers,
    ):
        planner, journal = Planner(ledger, request), ledger.journal
        dispatcher = Dispatcher(planner, workers, options.progress, originals, ScanJob(request))
        journal.held = True
        admitted = dispatcher.read_to_first_image(dispatcher.admit(measured(), Exclusions()))
        refuse_no_images(planner, dispatcher.names, options.src)
        journal.held = options.dry_run
        dispatcher.read_headers(admitted)
        if originals:
            originals.save()
        gone = [name for name in journal.entries if name not in sizes and name[0] != "/"]
        for name in gone:
            journal.drop(name)
        stack_index = StackIndex(
            dispatcher.sources, planner.record, recipe.stack_by, skip_copies=True
        )
        links = link_label_files(dispatcher, stack_index, options.src, options.progress)
        if (gone or dispatcher.redone) and not options.dry_run:
            journal.compact()  # so that no name, and no --tag, outlives the tables that showed it
        tables = ScanTables(stack_index, planner.record, sizes, links, request)
        ledger.publish(STACK_COLUMNS, tables.stack_rows(), name=_STACKS)
        ledger.publish((*INDEX_COLUMNS, *tags), tables.index_rows())
    summary = tables.summary()
    summary.unchanged = dispatcher.unchanged
    summary.outputs = [] if options.dry_run else [*map(destination.locate, (_INDEX, _STACKS))]
    return summary
