"""How workers start."""

import subprocess
import sys

import pytest
from dicoms import save_series
from support import contents

import medprep
from medprep.runner import launch, process


def test_workers_started_as_on_windows_give_the_same_output(tmp_path, monkeypatch):
    save_series(tmp_path / "src")
    medprep.convert(tmp_path / "src", out=tmp_path / "usual", jobs=2)
    monkeypatch.setattr(process, "launch", launch.launch_by_joblib)
    assert medprep.convert(tmp_path / "src", out=tmp_path / "other", jobs=2).ok == 4
    assert contents(tmp_path / "other") == contents(tmp_path / "usual")


@pytest.mark.parametrize("module", ["numpy", "tempfile"])
def test_a_worker_runs_neither_the_callers_script_nor_its_folders_modules(tmp_path, module):
    work, script = tmp_path / "work", tmp_path / "unguarded.py"
    save_series(work / "src")
    (work / f"{module}.py").write_text("raise SystemExit('the wrong module')")
    script.write_text("import medprep\nprint(medprep.convert('src', out='out', jobs=1).ok)")
    done = subprocess.run([sys.executable, script], cwd=work, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("4\n", "")
