"""Boxes, and masks that land on converted images."""

import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mask_support import ellipse, frame, listed, manifest, plain_runs, read_png, table, write_png
from support import SAMPLE_DATA, read_rows, run

import medprep
from medprep.errors import UsageError
from medprep.imaging.placement import Box, place
from medprep.imaging.resample import move_image
from medprep.privacy.keys import read_key
from medprep.tables.box_table import read_boxes

CORNERS = ("x_min", "y_min", "x_max", "y_max")


@st.composite
def marked_images(draw):
    """A source's size, a marked block of it, and a geometry whose crop keeps the block."""
    shape = draw(st.integers(20, 60)), draw(st.integers(20, 60))
    top, left = (draw(st.integers(0, side - 8)) for side in shape)
    tall, wide = draw(st.integers(6, 8)), draw(st.integers(6, 8))
    crop = Box(draw(st.integers(0, top)), draw(st.integers(0, left)), *shape)
    geometry = {
        "crop": draw(st.sampled_from([None, crop])),
        "size": (draw(st.integers(40, 150)), draw(st.integers(40, 150))),
        "fit": draw(st.sampled_from(["pad", "stretch"])),
    }
    return shape, Box(top, left, top + tall, left + wide), geometry


@settings(max_examples=4)
@given(cases=st.lists(marked_images(), min_size=25, max_size=25))
def test_marked_pixels_their_mask_and_their_box_arrive_together(tmp_path_factory, cases):
    folder, sources, rows = tmp_path_factory.mktemp("marks"), [], []
    for n, (shape, (top, left, bottom, right), _) in enumerate(cases):
        sources.append(np.zeros(shape, np.float32))
        sources[n][top:bottom, left:right] = 1
        rows.append([f"i{n}", plain_runs(sources[n]), left, top, right, bottom])
    images = manifest(folder, *(frame(f"i{n}.dcm", c[0], **c[2]) for n, c in enumerate(cases)))
    path = table(folder, "id,rle," + ",".join(CORNERS), *rows)
    medprep.masks(path, images=images, dialect="kaggle", jobs=1)
    medprep.boxes(path, images)
    medprep.boxes(folder / "boxes.csv", images, inverse=True)
    moved, back = read_rows(folder / "boxes.csv"), read_rows(folder / "boxes_boxes.csv")
    for n, (shape, _, geometry) in enumerate(cases):
        placement = place(*shape, **geometry)
        image, mask = move_image(sources[n], placement), read_png(folder / f"masks/i{n}.dcm.png")
        box = np.array([float(moved[n][name]) for name in CORNERS])
        pixels = np.argwhere(mask)[:, ::-1]
        assert np.allclose([*pixels.min(axis=0), *pixels.max(axis=0) + 1], box, atol=0.501)
        centre = np.average(np.argwhere(image)[:, ::-1] + 0.5, axis=0, weights=image[image != 0])
        assert np.allclose(centre, (box[:2] + box[2:]) / 2, atol=0.3)
        assert np.allclose([float(back[n][name]) for name in CORNERS], rows[n][2:], atol=1e-4)


def test_a_mask_lands_on_a_real_conversion_and_comes_back(tmp_path):
    write_png(tmp_path / "src/s/a.png", ellipse() * 255)
    flags = "--input", "png", "-f", "png", "-w", "0..255", "--size", "180x180"
    assert run("convert", tmp_path / "src", *flags).returncode == 0
    path = table(tmp_path, "id,rle", ["a", plain_runs(ellipse())])
    medprep.masks(path, images=tmp_path / "src_manifest.csv", jobs=1)
    image, mask = (read_png(tmp_path / f"src_{kind}/s/a.png.png") for kind in ("png", "masks"))
    assert ((image > 127) != (mask > 0)).sum() < 0.02 * (mask > 0).sum()
    medprep.rle(tmp_path / "src_masks.csv", jobs=1)
    assert read_rows(tmp_path / "src_rle.csv")[0]["EncodedPixels"] == plain_runs(ellipse())


def test_a_mask_needs_one_frame_of_one_image(tmp_path):
    names = frame("m.dcm", number=0), frame("m.dcm", number=1), frame("a/1.dcm"), frame("b/1.dcm")
    rows = ["m", "1", "1 1"], ["m", "", "1 1"], ["1", "", "1 1"], ["gone", "", "1 1"]
    medprep.masks(table(tmp_path, "id,frame,rle", *rows), images=manifest(tmp_path, *names))
    assert [(r["mask"], r["reason"]) for r in read_rows(tmp_path / "masks.csv")] == [
        ("masks/m.dcm.0001.png", ""),
        ("", "ambiguous"),
        ("", "ambiguous"),
        ("", "no-image"),
    ]


def test_every_row_is_kept_and_accounted_for(tmp_path):
    images = manifest(tmp_path, frame("007.dcm", crop=Box(10, 10, 30, 30), size=(40, 40)))
    boxes = [12, 14, "2,5", 4], [0, 0, 12, 12], [40, 0, 5, 5], [""] * 4, [1, "x", 1, 1]
    rows = [["007", *box, "=kept"] for box in boxes] + [["gone", 1, 1, 1, 1, "=kept"]]
    result = run("boxes", table(tmp_path, "id,x,y,width,height,status", *rows), "--images", images)
    made = read_rows(tmp_path / "boxes.csv")
    assert result.returncode == 1
    assert [(r["x"], r["width"], r["medprep_status"], r["reason"] + r["notes"]) for r in made] == [
        ("4", "5", "ok", ""),
        ("0", "4", "ok", "clipped"),
        ("", "", "skipped", "outside"),
        ("", "", "ok", ""),
        ("", "", "failed", "bad-box"),
        ("", "", "skipped", "no-image"),
    ]
    assert {row["status"] for row in made} == {"=kept"}
    with pytest.raises(UsageError, match="already"):
        medprep.boxes(tmp_path / "boxes.csv", images, out=tmp_path / "again")


def test_points_are_matched_by_several_columns(tmp_path):
    images = manifest(tmp_path, frame("4/1.dcm"), frame("5/1.dcm", size=(80, 120)))
    path = table(tmp_path, "series,instance,x,y", [5, 1, 1.5, 0])
    medprep.boxes(path, images, id_column=["series", "instance"])
    [row] = read_rows(tmp_path / "boxes.csv")
    assert (row["x"], row["y"], row["source"]) == ("3", "0", "5/1.dcm")


def test_with_a_key_no_original_id_reaches_the_output(tmp_path):
    (tmp_path / "key").write_text("a key of enough bytes")
    key, out = read_key(tmp_path / "key"), tmp_path / "o"
    images = manifest(out, frame(key.path("SECRET1/SECRET2.dcm"), patient=key.id("SECRET3")))
    rows = ["SECRET2", "SECRET3", "1 1", 1, 1], ["SECRET4", "SECRET5", "SECRET6", 1, 1]
    path = table(tmp_path, "id,who,rle,x,y", *rows)
    medprep.masks(path, source_size="40x60", out=out, jobs=1)
    with pytest.raises(UsageError, match="--key-file"):
        medprep.masks(path, images=images)
    with pytest.raises(UsageError, match="--prune"):
        medprep.masks(path, images=images, key_file=tmp_path / "key")
    medprep.masks(path, images=images, key_file=tmp_path / "key", prune=True)
    medprep.boxes(path, images, key_file=tmp_path / "key")
    assert listed(out)[key.id("SECRET2"), ""]["pixels"] == "1"
    assert read_rows(out / "boxes.csv")[0]["who"] == key.id("SECRET3")
    everything = b"".join(bytes(p) + p.read_bytes() for p in out.rglob("*") if p.is_file())
    assert not any(b"SECRET%d" % n in everything for n in range(1, 6))


@pytest.mark.parametrize(
    ("x", "y", "read"), [("1.200", "3.5", 1.2), ("1.200", "3,5", None), ("1,200", "3", None)]
)
def test_a_mark_that_may_group_thousands_is_not_guessed(tmp_path, x, y, read):
    boxes = read_boxes(table(tmp_path, "id,x,y", ["a", x, y]))
    [corners] = boxes.corners
    assert (corners and corners.x_min, bool(boxes.problems)) == (read, read is None)


def test_boxes_masks_and_folds_hide_the_ids_of_a_real_conversion_alike(tmp_path):
    study, key, out = "1.2.826.0.1.3680043.8.498.7.101", tmp_path / "key", tmp_path / "o"
    source = SAMPLE_DATA / "train_images" / study
    medprep.convert(source, out=out, privacy="pseudonymise", key_file=key, jobs=1)
    header = "SOPInstanceUID,subject,accession_number,free_fluid,x,y,rle"
    rows = ([f"{study}.1.{n}", f"SECRET/{n}", f"SECRET{n}", 1, 5, 5, "1 9"] for n in (1, 99))
    path, images = table(tmp_path, header, *rows), out / "manifest.csv"
    medprep.masks(path, images=images, key_file=key, jobs=1)
    medprep.boxes(path, images, key_file=key)
    medprep.folds(path, folds=2, join=images, key_file=key, out=out / "folds.csv")
    for file in filter(Path.is_file, out.rglob("*")):
        assert not re.search(rb"SECRET|498\.7\.101", bytes(file) + file.read_bytes()), file
    boxed, folded = (read_rows(out / name)[0] for name in ("boxes.csv", "folds.csv"))
    assert (boxed["subject"], boxed["free_fluid"]) == (folded["subject"], "1")
