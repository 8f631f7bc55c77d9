"""Divides a tree among runs that share nothing but the output."""

import csv
import heapq
import io
import os
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from medprep.errors import UsageError
from medprep.sources.tree import Source, printable
from medprep.store.cells import cell_path
from medprep.store.destination import Destination, Location, digest


class Shard(NamedTuple):
    number: int
    total: int

    def __str__(self) -> str:
        return f"{self.number}of{self.total}"


def parse_shard(typed: str, environment: Mapping[str, str] = os.environ) -> Shard:
    if typed == "auto":
        typed = _from_environment(environment)
    match = re.fullmatch(r"([0-9]{1,6})(?:/|of)([0-9]{1,6})", typed)
    if not match or int(match[1]) >= int(match[2]):
        raise UsageError(f"--shard {typed}: give I/N, with I from 0 to N-1, or auto.")
    return Shard(int(match[1]), int(match[2]))


def _from_environment(environment: Mapping[str, str]) -> str:
    def number(name: str, default: int = 0) -> int:
        value = environment.get(name, str(default))
        if not value.isdecimal():
            raise UsageError(f"--shard auto: {name} is '{value}', not a number.")
        return int(value)

    rank, ranks = 0, 1
    if "RANK" in environment and "WORLD_SIZE" in environment:
        rank, ranks = number("RANK"), number("WORLD_SIZE")
    elif "SLURM_PROCID" in environment and "SLURM_NTASKS" in environment:
        rank, ranks = number("SLURM_PROCID"), number("SLURM_NTASKS")
    elif "SLURM_ARRAY_TASK_ID" not in environment:
        raise UsageError(
            "--shard auto needs SLURM_ARRAY_TASK_ID, SLURM_PROCID and SLURM_NTASKS, or RANK and "
            "WORLD_SIZE. Give --shard I/N instead."
        )
    if "SLURM_ARRAY_TASK_ID" not in environment:
        return f"{rank}/{ranks}"
    first, step = number("SLURM_ARRAY_TASK_MIN"), number("SLURM_ARRAY_TASK_STEP", 1) or 1
    count = number("SLURM_ARRAY_TASK_COUNT")
    last = number("SLURM_ARRAY_TASK_MAX", first + max(count - 1, 0) * step)
    if count and (last - first) // step + 1 != count:
        raise UsageError("--shard auto needs a job array without gaps. Give --shard I/N instead.")
    task = (number("SLURM_ARRAY_TASK_ID") - first) // step
    return f"{task * ranks + rank}/{((last - first) // step + 1) * ranks}"


def tree_digest(sources: Iterable[Source]) -> str:
    """Shards that take stacks fit together only if they all divided the same files."""
    return digest("".join(f"{source.name}\0{source.stamp}\0" for source in sources).encode())


def own_series(shard: Shard, series: Mapping[str, tuple[str, int]]) -> set[str]:
    """This shard's sources, given the series (or blank) and the frames of each one.

    The largest series goes to the lightest shard, and so on, so no stack is ever split.
    """
    only_series: dict[str, str] = {}
    for name, (one, _) in series.items():
        if one and only_series.setdefault(folder := name.rpartition("/")[0], one) != one:
            only_series[folder] = ""
    groups: dict[str, list[str]] = {}
    for name, (one, _) in series.items():
        # A file without a header goes with its folder's series, which it may leave incomplete.
        group = one or only_series.get(name.rpartition("/")[0]) or f"/{name}"
        groups.setdefault(group, []).append(name)
    weights = {one: sum(max(series[n][1], 1) for n in names) for one, names in groups.items()}
    loads = [(0, number) for number in range(shard.total)]
    own: set[str] = set()
    for one in sorted(groups, key=lambda one: (-weights[one], one)):
        load, number = loads[0]
        heapq.heapreplace(loads, (load + weights[one], number))
        own.update(groups[one] if number == shard.number else ())
    return own


def read_index(index: Location, sources: Iterable[Source]) -> dict[str, tuple[str, int]]:
    """Each source's series and frames, as `scan` found them."""
    disk, file_name = Destination.of_table(index).disk, os.path.basename(index)
    try:
        with disk.open(file_name) as file:
            rows = csv.DictReader(io.TextIOWrapper(file, "utf-8-sig", newline=""))
            known = {
                cell_path(row["source"]): (row["series"], row["frames"], row["bytes"])
                for row in rows
            }
    except (OSError, KeyError, UnicodeError, csv.Error) as error:
        raise UsageError(
            f"Cannot read --index {index} ({error}); `medprep scan` writes it."
        ) from error
    series = {}
    for source in sources:
        row = known.get(source.name) or known.get(printable(source.path))
        if row is None or row[2] != str(source.size):
            raise UsageError(f"{source.name} is new or changed since {index}: scan again.")
        series[source.name] = row[0], int(row[1] or 0)
    return series
