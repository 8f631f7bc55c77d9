"""`medprep merge`: the one manifest of a sharded run."""

from collections import Counter
from collections.abc import Iterable

from medprep.conversion.finishing.finish import finish
from medprep.conversion.finishing.prune import sweep
from medprep.conversion.finishing.saved_settings import save_recipe
from medprep.conversion.options import MergeOptions
from medprep.conversion.planning.planner import Planner
from medprep.conversion.request import Request
from medprep.conversion.selecting.walk import refuse_no_images, walk
from medprep.conversion.shards import Shard, parse_shard, tree_digest
from medprep.converted.journal import recipe_of, records_in, runs_in
from medprep.converted.layout import GEOMETRY, MANIFEST
from medprep.errors import UsageError
from medprep.options import LedgerOptions, command
from medprep.privacy.keys import given_key
from medprep.sources.opening import open_tree
from medprep.sources.tree import Source
from medprep.store.destination import Destination
from medprep.store.ledger import open_ledger
from medprep.store.records import RUN, RunRecord
from medprep.summary import Summary


@command(MergeOptions)
def merge(options: MergeOptions) -> Summary:
    """Return the summary that one run over the whole tree would give.

    >>> import medprep
    >>> series = "sample_data/train_images/1.2.826.0.1.3680043.8.498.7.101"
    >>> [medprep.convert(series, out="shared", shard=f"{n}/2").ok for n in range(2)]
    [3, 3]
    >>> medprep.merge(series, out="shared").ok
    6
    """
    tree, destination = open_tree(options.src), Destination.for_input(options.src, options.out)
    if not destination.owns(MANIFEST):
        raise UsageError(f"No shard has written to {destination.locate('')}. Give their --out.")
    keeping = LedgerOptions(dry_run=options.dry_run)
    with open_ledger(destination, "convert", MANIFEST, [GEOMETRY], keeping) as ledger:
        runs = runs_in(ledger.journal)
        shards = _agreed_runs(runs)
        run = max(shards.values(), key=lambda one: one.started)
        pseudonyms = given_key(options.key_file)
        request = Request(tree, destination, recipe_of(run), pseudonyms)
        if request.key_id != run.key_id:
            raise UsageError("Give `merge` the --key-file that the shards had, or none if none.")
        planner = Planner(ledger, request)
        sources = _finished_sources(planner, walk(request, options.src), list(shards.values()))
        refuse_no_images(planner, [name for name, _ in sources], options.src)
        excluded = (one for one in records_in(ledger.journal) if one.reason == "excluded")
        if options.prune and not all(record.excluded_by for record in excluded):
            raise UsageError("An older medprep ran the shards. For --prune, run them again first.")
        if not options.dry_run:
            sweep(destination, everywhere=True)
            save_recipe(ledger, run)
        earlier = [name for name in runs if name not in shards]
        interrupted = not all(runs[name].finished for name in earlier)
        partial = sorted({series for one in shards.values() for series in one.partial})
        summary = finish(planner, sources, partial, options.prune, wrote=interrupted)
        for name in earlier:  # other divisions, whose work these shards have taken over
            ledger.journal.drop(RUN + name)
        if runs.keys() != {""} and not options.dry_run:
            ledger.journal.compact()
    return summary


def _finished_sources(
    planner: Planner, found: Iterable[Source], shards: list[RunRecord]
) -> list[tuple[str, str]]:
    """Return the name and path of each source. Raises unless they are what the shards worked on."""
    trees = {run.tree for run in shards if run.tree}
    found = list(found) if trees else found
    sources, answers = [], ("", shards[0].request_digest)
    for source in found:
        record = planner.record(source.name)
        if record is None or record.stamp != source.stamp or record.request_digest not in answers:
            raise UsageError(
                f"{source.name} is new or changed since the shards ran: run them again."
            )
        sources.append((source.name, source.path))
    if trees and trees != {tree_digest(found)}:
        raise UsageError(
            "Files were removed or changed since some shards ran, so their stacks may no longer "
            "hold. Run all shards again: they redo only those."
        )
    return sources


def _agreed_runs(runs: dict[str, RunRecord]) -> dict[str, RunRecord]:
    """Return the runs of the latest division into shards, or raise with all that is wrong."""
    latest = max(runs, key=lambda shard: runs[shard].started, default=None)
    if latest is None:
        raise UsageError("No shard has recorded anything here. Run `convert --shard` first.")
    total = parse_shard(latest).total if latest else 1
    names = [str(Shard(number, total)) for number in range(total)] if latest else [""]
    present = sorted((runs[name] for name in names if name in runs), key=lambda run: -run.started)
    usual = Counter((run.request_digest, run.boxes) for run in present).most_common(1)[0][0]
    troubles: dict[str, list[str]] = {}
    for number, name in enumerate(names):
        if (run := runs.get(name)) is None:
            troubles.setdefault("missing", []).append(f"{number}/{total}")
        elif (run.request_digest, run.boxes) != usual:
            troubles.setdefault("with other settings", []).append(f"{number}/{total}")
        elif not run.finished:
            troubles.setdefault("unfinished", []).append(f"{number}/{total}")
    if troubles:
        listed = "; ".join(f"{trouble}: shard {', '.join(s)}" for trouble, s in troubles.items())
        raise UsageError(
            f"Not merged. {listed[0].upper()}{listed[1:]}. Run these, then merge again."
        )
    return {name: runs[name] for name in names}
