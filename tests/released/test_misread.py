"""What a release made wrongly is redone after an upgrade, with the reason, and nothing else is."""

import tarfile
from pathlib import Path

import pytest
from released.jobs import MISREAD_JOBS
from support import contents, modified_times, run

import medprep
from medprep.converted import Converted


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).parent / "misread/bb39787.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def images(folder):
    return {name: data for name, data in contents(folder).items() if name != "recipe.toml"}


@pytest.mark.parametrize(
    ("name", "redone", "reasons"),
    [
        ("frames", 1, ["misread its modality, first for stripped/0.dcm"]),
        ("volumes", 1, ["sheared its NIfTI affine", "Removed 1 earlier output"]),
        ("selected", 1, ["an older medprep skipped it"]),
    ],
)
def test_only_what_was_wrong_is_redone(name, redone, reasons):
    words, before = MISREAD_JOBS[name].split(), modified_times(name)
    done = run(*words)
    assert [reason for reason in reasons if reason not in done.stderr] == []
    written = [path for path, time in modified_times(name).items() if before.get(path) != time]
    assert len([path for path in written if path.suffix in (".png", ".jpg", ".gz")]) == redone
    assert "Redoing" not in run(*words).stderr
    run(*words[:-1], "clean")
    assert images(name) == images("clean")


def test_a_wrong_image_is_still_redone_if_the_first_run_left_it_out():
    Path("list").write_text("stripped")
    words = MISREAD_JOBS["frames"].split()
    run(*words, "--exclude", "list")
    run(*words)
    run(*words[:-1], "clean")
    assert images("frames") == images("clean")


def test_each_version_that_converted_is_on_record():
    run(*MISREAD_JOBS["frames"].split())
    old, new = Converted("frames/manifest.csv").versions()
    assert old == {"medprep": "0.1.0"}
    assert new["medprep"] == medprep.__version__
    assert "imagecodecs" in new
