"""A Dask cluster gives the outputs of a local run."""

import os
import shutil
import subprocess
import threading
import time
from contextlib import ExitStack, chdir

import pytest
from dicoms import save
from routes import STACKS, free_port, serving
from support import MEDPREP, contents, sabotage

import medprep
from medprep.errors import UsageError


def test_dask(mixed_tree, local, tmp_path):
    """One cluster serves every scene, since it takes seconds to start."""
    port = free_port()
    address = f"tcp://127.0.0.1:{port}"
    quiet = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = ["worker", address, "--nthreads", 1, "--no-nanny", *quiet]
    shutil.copytree(mixed_tree / "2", tmp_path / "own/2")
    save(tmp_path / "old/medprep/__init__.py", b"__version__ = '0.0.0'")
    old = os.environ | {"PYTHONPATH": str(tmp_path / "old"), "PYTHONSAFEPATH": "1"}

    with ExitStack() as running:
        scheduler = running.enter_context(
            serving("dask", "scheduler", "--port", port, *quiet, port=port)
        )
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

        shutil.copytree(mixed_tree / "1", tmp_path / "last/own/2")
        (tmp_path / "struck").unlink()
        command = [*MEDPREP, "convert", tmp_path / "last", "--scheduler", address]
        cut_off = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        while cut_off.poll() is None and not (tmp_path / "struck").exists():
            time.sleep(0.02)
        scheduler.kill()
        said = cut_off.communicate(timeout=60)[1]
        assert said == "Error: Lost the Dask scheduler. Run again to go on.\n"
