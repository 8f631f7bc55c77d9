"""For the tests that a zip, shards, a bucket and Dask each give the outputs of a local run."""

import socket
import subprocess
import sys
import time
from contextlib import contextmanager

PLAIN = {"format": ["jpg"]}
STACKS = {"format": ["h5", "png"], "window": "brain", "neighbours": [-1, 0, 1]}
SINGLE = {"format": "h5", "h5_layout": "single"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def serving(module, *arguments, port=None, **options):
    command = [sys.executable, "-m", module, *map(str, arguments)]
    process = subprocess.Popen(
        command, **{"stderr": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, **options}
    )
    try:
        deadline = time.monotonic() + 60
        while port:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            assert time.monotonic() < deadline
            time.sleep(0.1)
        yield process
    finally:
        process.terminate()
        process.wait(30)
