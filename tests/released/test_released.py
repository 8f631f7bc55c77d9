"""What users stored with each release opens whole, and resumes without redoing anything."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
from released.jobs import JOBS, LATER_JOBS
from support import modified_times, read_rows, run

import medprep
from medprep.converted import Converted

RELEASES = sorted(Path(__file__).parent.glob("*.tar.gz"))
PIXEL_FILES = (".jpg", ".png", ".npy", ".h5", ".gz")

later_releases = pytest.mark.parametrize(
    "stored", [path for path in RELEASES if path.name != "bb39787.tar.gz"], indirect=True
)


@pytest.fixture(autouse=True, params=RELEASES, ids=lambda path: path.name[:7])
def stored(request, tmp_path, monkeypatch):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def pixel_times():
    return {path: t for path, t in modified_times(".").items() if path.suffix in PIXEL_FILES}


@pytest.mark.parametrize("job", JOBS.values(), ids=list(JOBS))
def test_a_finished_job_is_not_redone(job):
    before = pixel_times()
    done = run(*job.split())
    assert done.returncode == 0, done.stderr
    assert pixel_times() == before


@pytest.mark.parametrize(
    "table", ["single/manifest.csv", "secret/manifest.csv", "stacks/masks.csv"]
)
def test_outputs_verify_until_one_is_damaged(table):
    sound = medprep.verify(table)
    assert sound.ok > 0
    assert sound.failed == 0
    row = read_rows(table)[0]
    Path(table).parent.joinpath(row.get("mask") or row["json"]).write_bytes(b"damaged")
    assert medprep.verify(table).failed == 1


def test_a_half_finished_job_is_finished():
    assert medprep.convert("src", out="half", shard="1/2").ok == 3
    medprep.merge("src", out="half")
    rows = zip(read_rows("half/manifest.csv"), read_rows("plain/manifest.csv"), strict=True)
    assert all(merged.items() >= whole.items() for merged, whole in rows)


def test_a_stored_recipe_gives_the_stored_volume():
    data = medprep.Dataset("stacks/manifest.csv", unit="stack", format="h5")
    assert np.array_equal(data[0]["image"], medprep.load_stack("src/p1", "stacks/recipe.toml"))


def test_stored_masks_and_folds_reach_their_images():
    data = medprep.Dataset(
        "stacks/manifest.csv", "folds.csv", labels="ill", masks="stacks/masks.csv"
    )
    found = [(item["source"], item["label"].tolist(), item["mask"].any()) for item in data]
    assert found == [("p1/1.dcm", [1], True), ("p2/0.dcm", [0], False)]


def test_a_stored_key_gives_the_stored_pseudonyms():
    header = medprep.header("src/p1/0.dcm", privacy="pseudonymise", key_file="keys/site.key")
    assert header["PatientID"] in {row["PatientID"] for row in read_rows("secret/manifest.csv")}


@pytest.mark.parametrize("name", ["turned", "patches", "seg", "yolo"])
@later_releases
def test_a_later_job_has_nothing_to_do(name):
    summary = json.loads(run(*LATER_JOBS[name].split(), "--json").stdout)
    assert summary["unchanged"] == summary["ok"] > 0


@pytest.mark.parametrize("out", ["stacks", "turned"])
@later_releases
def test_stored_boxes_reach_their_images(out):
    data = medprep.Dataset(f"{out}/manifest.csv", boxes=f"{out}/boxes.csv", unit="stack")
    assert [len(item["boxes"]) for item in data] == [1, 0]


@later_releases
def test_a_patient_who_was_excluded_before_is_pruned():
    assert list(Path("excluded/jpg/p2").iterdir())
    medprep.convert("src", out="excluded", exclude="patients.txt", prune=True)
    assert {path.parent.name for path in Path("excluded").rglob("*.jpg")} == {"p1"}


def test_a_stored_image_has_no_mark_of_its_source_until_the_next_run():
    def source_mark():
        converted = Converted("plain/manifest.csv")
        return converted.mark(converted.images[0]).source

    assert not source_mark()
    run(*JOBS["plain"].split())
    assert source_mark()


@later_releases
def test_merge_does_not_prune_without_knowing_why_a_file_was_left_out():
    done = run("merge", "src", "--out", "excluded", "--prune")
    assert (done.returncode, "run them again" in done.stderr) == (2, True)
