"""How time and memory grow with the number of files, and with the length of a stack."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import JOBS, MEDPREP, measure

TREES = [sys.executable, Path(__file__).with_name("trees.py")]
PARENT = """
import json, resource, sys, time, medprep
start = time.perf_counter()
medprep.convert(sys.argv[1], out=sys.argv[2], jobs=int(sys.argv[3]))
own = resource.getrusage(resource.RUSAGE_SELF)
print(json.dumps([time.perf_counter() - start, own.ru_utime + own.ru_stime, own.ru_maxrss / 1024]))
"""


def parent_costs(src: Path, out: Path) -> list[float]:
    """Seconds, and the parent's own CPU seconds and peak megabytes."""
    return json.loads(subprocess.check_output([sys.executable, "-c", PARENT, src, out, str(JOBS)]))


def main() -> None:
    counts = [int(count) for count in sys.argv[1:]] or [20_000, 200_000]
    with tempfile.TemporaryDirectory() as scratch:
        src, out = Path(scratch, "src"), Path(scratch, "out")

        def fresh_tree(*kind: object) -> None:
            for folder in (src, out):
                shutil.rmtree(folder, ignore_errors=True)
            subprocess.run([*TREES, src, *map(str, kind)], check=True)

        print("| Files | Seconds | Parent CPU, ms a file | Parent MB | Second run, seconds |")
        print("|--:|--:|--:|--:|--:|")
        for count in counts:
            fresh_tree("tiny", count)
            (seconds, cpu, first), (again, _, second) = (
                parent_costs(src, out),
                parent_costs(src, out),
            )
            parent = f"{1000 * cpu / count:.3f} | {max(first, second):.0f}"
            print(f"| {count:,} | {seconds:.1f} | {parent} | {again:.1f} |", flush=True)

        convert = [*MEDPREP, "convert", src, "--out", out, "--jobs", JOBS]
        fresh_tree("uncompressed", 4000)
        first, second = measure(convert).seconds, measure(convert).seconds
        print(f"\n4,000 CT slices: {first:.1f} s, and with nothing to do {second:.2f} s.")
        for slices in (200, 2000):
            fresh_tree("uncompressed", slices, slices)
            seconds, megabytes = measure([*convert, "-f", "h5", "-w", "none"])
            print(f"One stack of {slices:,} slices to HDF5: {seconds:.1f} s, {megabytes:.0f} MB.")


if __name__ == "__main__":
    main()
