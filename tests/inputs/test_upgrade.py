"""After an upgrade, what release 0.1 made wrongly is redone, and nothing else is."""

import json
import tarfile
from pathlib import Path

import h5py
import pytest
from inputs.misread import ARCHIVE, JOBS
from support import modified_times, read_rows, run


def content(path):
    if path.suffix != ".h5":
        return path.read_bytes()
    with h5py.File(path) as file:
        return file["image"][()].tobytes()


def outputs(out):
    """The content of each file that the manifest names."""
    rows = read_rows(Path(out, "manifest.csv"))
    names = {row.get(column) for row in rows for column in ("png", "npy", "h5")} - {None, ""}
    return {name: content(Path(out, name)) for name in names}


@pytest.mark.parametrize("out", JOBS)
def test_an_upgrade_ends_as_a_fresh_run_would(tmp_path, monkeypatch, out):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    old, times = outputs(out), modified_times(out)
    upgraded = run(*JOBS[out].split(), "--out", out)
    run(*JOBS[out].split(), "--out", "fresh")

    assert outputs(out) == outputs("fresh") != old
    assert read_rows(f"{out}/manifest.csv") == read_rows("fresh/manifest.csv")
    assert "Redoing" in upgraded.stderr
    right = [Path(out, name) for name, _ in old.items() & outputs(out).items()]
    assert [path for path in right if path.stat().st_mtime_ns != times[path]] == []
    if out == "frames":
        assert (
            json.loads(Path(out, "json/latin-9.json").read_bytes())["SeriesDescription"] == "Cœur"
        )
    assert "Redoing" not in run(*JOBS[out].split(), "--out", out).stderr
