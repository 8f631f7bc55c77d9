"""`medprep merge`: the one manifest of a sharded run."""

from collections import Counter

from medprep.errors import UsageError
from medprep.recipe import Recipe
from medprep.records import RunRecord
from medprep.storage.destination import Location
from medprep.storage.journal import Journal
from medprep.storage.keys import read_key
from medprep.storage.lock import lock
from medprep.storage.trees import open_tree
from medprep.summary import Summary
from medprep.tasks.convert.finishing import finish, refuse_nothing
from medprep.tasks.convert.housekeeping import save_recipe
from medprep.tasks.convert.leftovers import sweep
from medprep.tasks.convert.request import Request
from medprep.tasks.convert.shards import Shard, parse_shard
from medprep.tasks.convert.sourcing import output_of, walk
from medprep.tasks.convert.state import State, runs_in


def merge(
    src: Location,
    *,
    out: Location | None = None,
    key_file: Location | None = None,
    prune: bool = False,
    dry_run: bool = False,
) -> Summary:
    """Write the manifest once every shard of `convert` has finished, with the same settings."""
    tree, destination = open_tree(src), output_of(src, out)
    if not destination.owns("manifest.csv"):
        raise UsageError(f"No shard has written to {destination.locate('')}. Give their --out.")
    with lock(destination, "convert"), Journal(destination, "convert") as journal:
        runs = runs_in(journal)
        run = _agreed_run(runs)
        pseudonyms = read_key(key_file) if key_file else None
        request = Request(tree, destination, Recipe().replace(**run.settings), pseudonyms)
        if request.key_id != run.key:
            raise UsageError("Give `merge` the --key-file that the shards had, or none if none.")
        state, sources = State(journal, request), []
        for source in walk(request, src):
            record = state.get(source.name)
            if (
                record is None
                or record.stamp != source.stamp
                or record.asked not in ("", run.asked)
            ):
                raise UsageError(
                    f"{source.name} is new or changed since the shards ran: run them again."
                )
            sources.append((source.name, source.path))
        if dry_run:
            return Summary(ok=len(sources))
        sweep(destination, "")
        save_recipe(destination, run.settings, run.choices)
        summary = finish(request, state, sources, prune, wrote=False)
        if runs.keys() != {""}:
            journal.compact()
    refuse_nothing(summary, src)
    return summary


def _agreed_run(runs: dict[str, RunRecord]) -> RunRecord:
    """Of the latest division into shards; raises with all that is wrong."""
    latest = max(runs, key=lambda shard: runs[shard].started, default=None)
    if latest is None:
        raise UsageError("No shard has recorded anything here. Run `convert --shard` first.")
    total = parse_shard(latest).total if latest else 1
    names = [str(Shard(number, total)) for number in range(total)] if latest else [""]
    present = sorted((runs[name] for name in names if name in runs), key=lambda run: -run.started)
    usual = Counter(run.asked for run in present).most_common(1)[0][0]
    troubles: dict[str, list[str]] = {}
    for number, name in enumerate(names):
        if (run := runs.get(name)) is None:
            troubles.setdefault("missing", []).append(f"{number}/{total}")
        elif run.asked != usual or not run.finished:
            trouble = "unfinished" if run.asked == usual else "with other settings"
            troubles.setdefault(trouble, []).append(f"{number}/{total}")
    if troubles:
        listed = "; ".join(f"{trouble}: shard {', '.join(s)}" for trouble, s in troubles.items())
        raise UsageError(
            f"Not merged. {listed[0].upper()}{listed[1:]}. Run these, then merge again."
        )
    return next(run for run in present if run.asked == usual)
