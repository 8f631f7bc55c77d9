"""One table, given to every command, reaches the same images."""

from pathlib import Path

import joblib
import numpy as np
import pytest
from dicoms import dataset, save, slice_at
from support import read_rows

import medprep

# Patients, series and files are all small numbers, so that any of them could pass for another.
SLICES = [f"{folder}/{number}.dcm" for folder in ("1/2", "1/3", "2/1") for number in (1, 2)]
ROOT = "1.2.826.0.1.3680043.8.498"
FILES = {("1/3/2.dcm", "0"), ("2/1/1.dcm", "0")}
TABLES = {
    "paths": (["path", "src/1/3/2.dcm", "src/2/1/1.png", "other/1/2/1.dcm"], FILES),
    "three columns": (["patient_id,series_id,instance_number", "1,3,2", "2,1,1.0", "2,3,1"], FILES),
    "study and slice": (["StudyInstanceUID,slice_number", f"{ROOT}.3,2", f"{ROOT}.1,1"], FILES),
    "endings": (["id", f"{ROOT}.3.1.2_image", f"{ROOT}.1.1.1_image"], FILES),
    "frames": (
        ["patient_id,image_id,frame", "2,cine,1.0", "2,1,0", "1,cine,2"],
        {("2/cine.dcm", "1"), ("2/1/1.dcm", "0")},
    ),
}


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    folder = tmp_path_factory.mktemp("contract")
    for name in SLICES:
        patient, series, number = map(int, name.removesuffix(".dcm").split("/"))
        save(folder / "src" / name, slice_at(number, number, series, PatientID=str(patient)))
    frames = np.arange(3 * 32 * 24, dtype=np.int16).reshape(3, 32, 24)
    uids = {"StudyInstanceUID": f"{ROOT}.7", "SeriesInstanceUID": f"{ROOT}.7.1"}
    save(folder / "src/2/cine.dcm", dataset(frames, PatientID="2", **uids))
    with joblib.parallel_config("sequential"):
        medprep.convert(folder / "src", out=folder / "out", format="png")
    return folder


def table(keys, columns, cells, name="t.csv"):
    header, *rows = keys
    Path(name).write_text("\n".join([f"{header},{columns}", *(f"{row},{cells}" for row in rows)]))
    return name


def frames_of(rows):
    return {(row["source"], str(row["frame"])) for row in rows if row.get("status", "ok") == "ok"}


def by_crop(keys, tree):
    boxes = table(keys, "x,y,width,height", "2,2,8,8")
    medprep.convert(tree / "src", out="o", format="png", crop=boxes)
    return frames_of(row for row in read_rows("o/manifest.csv") if row["width"] == "8")


def by_masks(keys, tree):
    runs = table(keys, "EncodedPixels", "40 4")
    medprep.masks(runs, images=tree / "out/manifest.csv", dialect="kaggle", out="o")
    return frames_of(read_rows("o/masks.csv"))


def by_masks_of_rle(keys, tree):
    by_masks(keys, tree)
    medprep.rle("o/masks.csv", out="back.csv")
    medprep.masks("back.csv", images=tree / "out/manifest.csv", dialect="kaggle", out="again")
    return frames_of(read_rows("again/masks.csv"))


def by_boxes(keys, tree):
    medprep.boxes(table(keys, "x,y", "5,5"), tree / "out/manifest.csv", out="o")
    return frames_of(read_rows("o/boxes.csv"))


def by_patches(keys, tree):
    medprep.patches(table(keys, "x,y", "5,5"), tree / "out/manifest.csv", size=4, out="o")
    return frames_of(read_rows("o/patches.csv"))


def with_paths(paths, tree):
    return frames_of(row for row in read_rows(tree / "out/manifest.csv") if row["png"] in paths)


def by_dataset(keys, tree):
    items = medprep.Dataset(tree / "out/manifest.csv", table(keys, "y", "1"), columns=["png"])
    return with_paths({item["png"] for item in items}, tree)


def by_folds(keys, tree):
    """The converted image's path, taken as a label, tells which images were joined."""
    rows = table(keys, "y", "1")
    result = medprep.folds(rows, join=tree / "out/manifest.csv", label="png", folds=2)
    return with_paths({label.name.removeprefix("png=") for label in result.balance.labels}, tree)


@pytest.fixture(autouse=True)
def in_a_new_folder_and_this_process(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with joblib.parallel_config("sequential"):
        yield


@pytest.mark.parametrize(("keys", "wanted"), TABLES.values(), ids=TABLES)
@pytest.mark.parametrize(
    "reached", [by_crop, by_masks, by_masks_of_rle, by_boxes, by_patches, by_dataset, by_folds]
)
def test_a_command_reaches_the_images_that_the_table_names(tree, reached, keys, wanted):
    assert reached(keys, tree) == wanted


def drawn(keys, tree):
    boxes = table(keys, "x,y,width,height", "2,2,8,8")
    medprep.preview(tree / "out/manifest.csv", boxes=boxes, tile=64, out=".")
    return Path("preview.png").read_bytes()


@pytest.mark.parametrize(("keys", "wanted"), TABLES.values(), ids=TABLES)
def test_preview_draws_on_them(tree, keys, wanted):
    exact = ["source,frame", *map(",".join, sorted(wanted))]
    assert drawn(keys, tree) == drawn(exact, tree) != drawn(exact[:-1], tree)


@pytest.mark.parametrize(("keys", "wanted"), TABLES.values(), ids=TABLES)
def test_report_finds_all_others_in_no_fold(tree, keys, wanted):
    medprep.report(tree / "out/manifest.csv", folds=table(keys, "fold", "0"), out=".")
    assert f"{len(SLICES) + 3 - len(wanted)} images in no fold" in Path("report.html").read_text()
