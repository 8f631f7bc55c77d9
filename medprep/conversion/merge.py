"""`medprep merge`: the one manifest of a sharded run."""

from collections import Counter
from collections.abc import Iterable

from medprep.conversion.finishing import finish, refuse_nothing
from medprep.conversion.housekeeping import save_recipe
from medprep.conversion.leftovers import sweep
from medprep.conversion.request import Request
from medprep.conversion.shards import Shard, parse_shard, tree_digest
from medprep.conversion.sourcing import output_of, walk
from medprep.conversion.state import RUN, State, runs_in
from medprep.errors import UsageError
from medprep.privacy.keys import read_key
from medprep.recipe import Recipe
from medprep.records import RunRecord
from medprep.sources.kinds import open_tree
from medprep.sources.tree import Source
from medprep.store.destination import Location
from medprep.store.journal import Journal
from medprep.store.lock import lock
from medprep.summary import Summary


def merge(
    src: Location,
    *,
    out: Location | None = None,
    key_file: Location | None = None,
    prune: bool = False,
    dry_run: bool = False,
    jobs: int | None = None,
) -> Summary:
    """Write the manifest once every shard of `convert` has finished, with the same settings."""
    tree, destination = open_tree(src), output_of(src, out)
    if not destination.owns("manifest.csv"):
        raise UsageError(f"No shard has written to {destination.locate('')}. Give their --out.")
    with lock(destination, "convert"), Journal(destination, "convert") as journal:
        runs = runs_in(journal)
        shards = _agreed_runs(runs)
        run = max(shards.values(), key=lambda one: one.started)
        pseudonyms = read_key(key_file) if key_file else None
        request = Request(tree, destination, Recipe().replace(**run.settings), pseudonyms)
        if request.key_id != run.key:
            raise UsageError("Give `merge` the --key-file that the shards had, or none if none.")
        state = State(journal, request)
        sources = _finished_sources(state, walk(request, src), list(shards.values()))
        if dry_run:
            return Summary(ok=len(sources))
        sweep(destination, "")
        save_recipe(destination, run.settings, run.choices)
        earlier = [name for name in runs if name not in shards]
        interrupted = not all(runs[name].finished for name in earlier)
        summary = finish(request, state, sources, prune, wrote=interrupted)
        for name in earlier:  # other divisions, whose work these shards have taken over
            journal.drop(RUN + name)
        if runs.keys() != {""}:
            journal.compact()
    refuse_nothing(summary, src)
    return summary


def _finished_sources(
    state: State, found: Iterable[Source], shards: list[RunRecord]
) -> list[tuple[str, str]]:
    """The name and path of each; raises unless they are what the shards worked on."""
    trees = {run.tree for run in shards if run.tree}
    found = list(found) if trees else found
    sources, answers = [], ("", shards[0].asked)
    for source in found:
        record = state.get(source.name)
        if record is None or record.stamp != source.stamp or record.asked not in answers:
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
    """Of the latest division into shards; raises with all that is wrong."""
    latest = max(runs, key=lambda shard: runs[shard].started, default=None)
    if latest is None:
        raise UsageError("No shard has recorded anything here. Run `convert --shard` first.")
    total = parse_shard(latest).total if latest else 1
    names = [str(Shard(number, total)) for number in range(total)] if latest else [""]
    present = sorted((runs[name] for name in names if name in runs), key=lambda run: -run.started)
    usual = Counter((run.asked, run.boxes) for run in present).most_common(1)[0][0]
    troubles: dict[str, list[str]] = {}
    for number, name in enumerate(names):
        if (run := runs.get(name)) is None:
            troubles.setdefault("missing", []).append(f"{number}/{total}")
        elif (run.asked, run.boxes) != usual:
            troubles.setdefault("with other settings", []).append(f"{number}/{total}")
        elif not run.finished:
            troubles.setdefault("unfinished", []).append(f"{number}/{total}")
    if troubles:
        listed = "; ".join(f"{trouble}: shard {', '.join(s)}" for trouble, s in troubles.items())
        raise UsageError(
            f"Not merged. {listed[0].upper()}{listed[1:]}. Run these, then merge again."
        )
    return {name: runs[name] for name in names}
