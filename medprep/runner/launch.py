"""Starts the interpreter that a worker runs in. It never imports the caller's main script."""

import os
import subprocess
import sys
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

from medprep.runner import worker

_BOOT = """\
import sys
descriptor, pulse_path, parent, verbose, *sys.path = sys.argv[1:]
from multiprocessing.connection import Connection
from medprep.runner.worker import serve
serve(Connection(int(descriptor)), pulse_path, int(parent), verbose == "True")
"""


class Child(subprocess.Popen[bytes]):
    """A subprocess that answers as joblib's processes do."""

    @property
    def exitcode(self) -> int | None:
        return self.poll()

    def join(self, timeout: float | None = None) -> None:
        with suppress(subprocess.TimeoutExpired):
            self.wait(timeout)


def launch_directly(pulse_path: str, verbose: bool) -> tuple[Connection, Child]:
    ours, theirs = Pipe()
    home = Path(__file__).parents[2]  # in case the caller found medprep in a folder it has left
    arguments = theirs.fileno(), pulse_path, os.getpid(), verbose, *sys.path, home
    with theirs:
        return ours, Child(
            [sys.executable, "-c", _BOOT, *map(str, arguments)],
            pass_fds=[theirs.fileno()],
            env=os.environ | worker.ENVIRONMENT,
        )


def launch_by_joblib(pulse_path: str, verbose: bool) -> tuple[Connection, Child]:
    """Slower to start, as each worker and a tracker process import all of joblib."""
    from joblib.externals.loky.backend import get_context

    context = get_context("loky")
    ours, theirs = context.Pipe()
    child = context.Process(
        target=worker.serve,
        args=(theirs, pulse_path, os.getpid(), verbose),
        env=worker.ENVIRONMENT,
        daemon=True,
    )
    with theirs:
        child.start()
    return ours, child


# On Windows, a subprocess inherits no descriptors.
launch = launch_by_joblib if sys.platform == "win32" else launch_directly
