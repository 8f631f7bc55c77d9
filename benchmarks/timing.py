"""Times whole processes in turn, so that a slow minute falls on all of them alike."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

JOBS = int(os.environ.get("JOBS", "2"))
MEDPREP = [sys.executable, "-m", "medprep"]


class Timing(NamedTuple):
    seconds: float
    megabytes: float  # the peak of its largest process


class Result(NamedTuple):
    seconds: float  # the best round
    spread: float | None  # how much slower the worst round was
    megabytes: float
    written: float  # megabytes


def measure(command: list) -> Timing:
    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            last_line = log.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise RuntimeError(f"exit {process.returncode}: {last_line}")
    return Timing(seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 1024))


def race(commands: dict[str, list], out: Path, rounds: int) -> dict[str, Result]:
    """Each command writes into `out`. A rival that fails is named, and left out."""
    timings: dict[str, list[Timing]] = {name: [] for name in commands}
    written, first = {}, next(iter(commands))  # every ratio is to the first
    for _ in range(rounds):
        for name in list(timings):
            if timings[name] and timings[name][0].seconds > 3 * timings[first][0].seconds:
                continue  # far behind the first: more rounds would tell nothing new
            shutil.rmtree(out, ignore_errors=True)
            out.mkdir()
            os.sync()
            try:
                timings[name].append(measure(commands[name]))
            except (RuntimeError, OSError) as error:
                if name == first:
                    sys.exit(f"{name} did not run: {error}")
                print(f"{name} did not run: {error}", file=sys.stderr)
                del timings[name]
            written[name] = sum(p.stat().st_size for p in out.rglob("*") if p.is_file()) / 1e6
    shutil.rmtree(out, ignore_errors=True)
    return {
        name: Result(
            min(runs).seconds,
            max(runs).seconds / min(runs).seconds - 1 if len(runs) > 1 else None,
            max(t.megabytes for t in runs),
            written[name],
        )
        for name, runs in timings.items()
    }


def print_heading() -> None:
    print("| Case | Tool | Seconds | Spread | medprep / tool | Peak MB | Written MB |")
    print("|---|---|--:|--:|--:|--:|--:|")


def print_rows(case: str, results: dict[str, Result]) -> None:
    """Ratios are of the first to each of the others."""
    first = next(iter(results.values()))
    for name, one in results.items():
        ratio = "" if one is first else f"{first.seconds / one.seconds:.2f}"
        spread = "" if one.spread is None else f"{one.spread:.0%}"
        times = f"{one.seconds:.2f} | {spread} | {ratio}"
        cells = f"{times} | {one.megabytes:.0f} | {one.written:.0f}"
        print(f"| {case if one is first else ''} | {name} | {cells} |", flush=True)
