"""A zip beside a folder, and a Dask cluster on 127.0.0.1 beside local workers."""

import socket
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from distributed import Client
from timing import JOBS, MEDPREP, print_heading, print_rows, race

SLICES = 4000


@contextmanager
def cluster() -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = str(listener.getsockname()[1])
    address = f"tcp://127.0.0.1:{port}"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    roles = (
        ["scheduler", "--port", port],
        ["worker", address, "--nworkers", str(JOBS), "--nthreads", "1"],
    )
    dask = [sys.executable, "-m", "dask"]
    processes = [
        subprocess.Popen([*dask, *role, *local], stderr=subprocess.DEVNULL) for role in roles
    ]
    try:
        with Client(address, timeout=60) as client:
            client.wait_for_workers(JOBS, timeout=60)
        yield address
    finally:
        for process in reversed(processes):
            process.terminate()
            process.wait()


def inflation_seconds(archive: Path) -> float:
    """With zlib, shared among the workers."""
    start = time.perf_counter()
    with zipfile.ZipFile(archive) as opened:
        for member in opened.infolist():
            opened.read(member)
    return (time.perf_counter() - start) / JOBS


def tasks_a_second(address: str, count: int = 2000) -> float:
    with Client(address) as client:
        start = time.perf_counter()
        client.gather([client.submit(abs, n, pure=False) for n in range(count)])
        return count / (time.perf_counter() - start)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        src, out, archive = (Path(scratch, name) for name in ("src", "out", "src.zip"))
        trees = Path(__file__).with_name("trees.py")
        subprocess.run([sys.executable, trees, src, "uncompressed", str(SLICES)], check=True)
        with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as packed:
            for path in sorted(src.rglob("*.dcm")):
                packed.write(path, path.relative_to(src))
        convert = [*MEDPREP, "convert", "--out", out, "--jobs", JOBS]
        print_heading()
        zipped = race({"zip": [*convert, archive], "folder": [*convert, src]}, out, 3)
        print_rows(f"{SLICES:,} CT slices", zipped)
        with cluster() as address:
            commands = {"Dask": [*convert, src, "--scheduler", address], "local": [*convert, src]}
            print_rows(f"{SLICES:,} CT slices", race(commands, out, 3))
            rate = tasks_a_second(address)
        inflation = inflation_seconds(archive)
        ratio = zipped["zip"].seconds / (zipped["folder"].seconds + inflation)
        print(f"\nInflation alone: {inflation:.1f} s. Zip / (folder + inflation): {ratio:.2f}.")
        print(f"Empty tasks through the scheduler: {rate:.0f} a second.")


if __name__ == "__main__":
    main()
