"""A Dask cluster gives the outputs of a local run."""

import os
import shutil
import subprocess
import threading
from contextlib import ExitStack, chdir

import pytest
from dicoms import save
from routes import STACKS, free_port, serving
from support import MEDPREP, contents, sabotage

import medprep
from medprep.errors import UsageError

# Dask's own executor logs a traceback, and never answers, if the scheduler dies at this moment.
DIES_WHEN_ASKED_FOR_A_RESULT = b"""
import os, pathlib

def dask_setup(scheduler):
    async def gather(keys, serializers=None):
        if pathlib.Path(__file__).with_name("die").exists():
            os._exit(1)
        return await scheduler.gather(keys, serializers)

    scheduler.handlers["gather"] = gather
"""


def test_dask(mixed_tree, local, tmp_path):
    """One cluster serves every scene, since it takes seconds to start."""
    port = free_port()
    address = f"tcp://127.0.0.1:{port}"
    quiet = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = ["worker", address, "--nthreads", 1, "--no-nanny", *quiet]
    shutil.copytree(mixed_tree / "2", tmp_path / "own/2")
    save(tmp_path / "old/medprep/__init__.py", b"__version__ = '0.0.0'")
    old = os.environ | {"PYTHONPATH": str(tmp_path / "old"), "PYTHONSAFEPATH": "1"}
    save(tmp_path / "mortal.py", DIES_WHEN_ASKED_FOR_A_RESULT)
    scheduler = ["scheduler", "--port", port, "--preload", tmp_path / "mortal.py", *quiet]

    with ExitStack() as running:
        running.enter_context(serving("dask", *scheduler, port=port))
        with serving("dask", *worker, env=old), pytest.raises(UsageError, match=r"medprep 0\.0\.0"):
            medprep.convert(mixed_tree, out=tmp_path / "refused", scheduler=address)
        assert not (tmp_path / "refused/jpg").exists()

        doomed = sabotage(tmp_path, "own/2/1.dcm", "kill parent")
        first = running.enter_context(serving("dask", *worker, env=doomed))
        medprep.convert(mixed_tree, out=tmp_path / "stacks", scheduler=address, **STACKS)
        assert contents(tmp_path / "stacks") == local(STACKS)
        # In a worker, this path is its own working directory's, where there is no such folder.
        with pytest.raises(UsageError, match="cannot see the output"), chdir(tmp_path):
            medprep.convert(mixed_tree, out="/proc/self/cwd/unseen", scheduler=address)

        def replace_the_worker():
            first.wait(60)
            crashing = sabotage(tmp_path, "own/2/2.dcm", "segfault")
            running.enter_context(serving("dask", *worker, env=crashing))

        (replacing := threading.Thread(target=replace_the_worker)).start()
        summary = medprep.convert(tmp_path / "own", scheduler=address)
        replacing.join()
        failed = [(one.code, one.example) for one in summary.findings if one.kind == "failed"]
        assert (first.returncode, summary.ok, failed) == (-9, 3, [("crashed", "2/2.dcm")])

        (tmp_path / "die").touch()
        (tmp_path / "last").mkdir()
        shutil.copy(tmp_path / "own/2/1.dcm", tmp_path / "last")
        command = [*MEDPREP, "convert", tmp_path / "last", "--scheduler", address]
        said = subprocess.run(command, capture_output=True, text=True, timeout=60).stderr
        assert said == "Error: Lost the Dask scheduler. Run again to go on.\n"
