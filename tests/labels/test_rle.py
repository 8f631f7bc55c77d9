import json

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from mask_support import ellipse, frame, manifest, plain_runs, table, write_png
from support import read_rows, run

import medprep
from medprep import MedprepError, decode_rle, encode_rle
from medprep.imaging.placement import Box
from medprep.labels.runs.dialects import DIALECTS

MASKS = arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=12))


@given(MASKS, st.sampled_from(["row", "column"]), st.integers(0, 1), st.booleans())
@example(np.ones((2, 3), bool), "row", 0, True)
def test_both_ways_agree_with_a_plain_encoder(mask, order, base, relative):
    counting = {"order": order, "base": base, "relative": relative}
    text = plain_runs(mask, **counting)
    assert encode_rle(mask, **counting) == text
    assert np.array_equal(decode_rle(text, mask.shape, **counting), mask)


@given(MASKS)
@example(np.ones((1, 1), bool))
@example(np.zeros((1, 1), bool))
def test_every_dialect_returns_what_it_was_given(mask):
    for name in DIALECTS:
        assert np.array_equal(decode_rle(encode_rle(mask, name), mask.shape, name), mask)


def test_coco_strings_are_those_of_pycocotools():
    tools, mask = pytest.importorskip("pycocotools.mask"), ellipse(300, 500, 0, 0, 290, 400)
    counts = tools.encode(np.asfortranarray(mask))["counts"]
    assert encode_rle(mask, "coco") == counts.decode()
    assert np.array_equal(decode_rle(counts, mask.shape, "coco"), mask)


@pytest.mark.parametrize("text", ["", " -1", "1 0", "NaN", "[]", None, float("nan"), -1])
def test_empty_markers(text):
    assert not decode_rle(text, (2, 2)).any()


@pytest.mark.parametrize("text", ["3 2 1 3", "[1, 4]", "1.0 4.0", " 1\t4\n", [1, 4]])
def test_other_spellings_of_runs(text):
    assert decode_rle(text, (1, 5)).tolist() == [[1, 1, 1, 1, 0]]


@pytest.mark.parametrize(
    "text", ["1 2 3", "1 x", "1 -2", "1.5 2", "0 1", "4 2", "1,2", f"1 {2**64}"]
)
def test_bad_runs_are_refused(text):
    with pytest.raises(MedprepError):
        decode_rle(text, (2, 2))


@pytest.mark.parametrize("mask", [[[0, 0.2]], [[1, 2]], [[-1, 0]], [1, 0]])
def test_only_a_binary_mask_is_encoded(mask):
    with pytest.raises(MedprepError):
        encode_rle(np.array(mask))


@pytest.mark.parametrize(
    ("layout", "format"), [("binary", "h5"), ("labels", "npy"), ("channels", "png")]
)
def test_a_table_survives_the_way_to_files_and_back(tmp_path, layout, format):
    rows = [["007", "a", "0 2 20 4"], ["007", "b", "5 1"], ["x/y", "a", ""], ["x/y", "b", ""]]
    path = table(tmp_path, "id,class,rle", *rows)
    flags = {"layout": layout, "format": format, "skip_empty": True, "order": "row"}
    medprep.masks(path, source_size="4x6", jobs=1, **flags)
    medprep.rle(tmp_path / "t_masks.csv", jobs=1)
    assert [list(row.values()) for row in read_rows(tmp_path / "t_rle.csv")] == rows


def test_instances_become_rows_and_coco_results(tmp_path):
    write_png(tmp_path / "p/7.png", np.array([[1, 0, 2]], np.uint16))
    medprep.rle(tmp_path / "p", layout="instances", dialect="airbus")
    assert (tmp_path / "p_rle.csv").read_text() == "ImageId,EncodedPixels\n7,1 1\n7,3 1\n"
    medprep.rle(tmp_path / "p", layout="instances", dialect="coco-uncompressed")
    results = json.loads((tmp_path / "p_rle.json").read_text())
    assert [(r["image_id"], r["segmentation"]["counts"]) for r in results] == [
        (7, [0, 1, 2]),
        (7, [2, 1]),
    ]


def test_a_folder_of_classes_gives_severstal_keys_and_fails_a_grey_mask(tmp_path):
    write_png(tmp_path / "p/1/a.jpg.png", np.array([[0, 255]], np.uint8))
    write_png(tmp_path / "p/2/a.jpg.png", np.array([[9, 255]], np.uint8))
    result = run("rle", tmp_path / "p", "--dialect", "severstal", "--out", tmp_path / "s.csv")
    assert (result.returncode, "--threshold" in result.stderr) == (1, True)
    assert (tmp_path / "s.csv").read_text() == "ImageId_ClassId,EncodedPixels\na.jpg_1,2 1\n"


def test_predictions_go_back_to_the_source_without_the_padding(tmp_path):
    crop = Box(10, 10, 20, 30)
    images = manifest(tmp_path, frame("s/a.dcm", crop=crop, size=(40, 60)), frame("s/b.dcm"))
    (tmp_path / "p/liver/s").mkdir(parents=True)
    np.save(tmp_path / "p/liver/s/a.dcm.npy", np.full((40, 60), 0.9))
    np.save(tmp_path / "p/liver/s/b.dcm.npy", np.full((4, 6), 0.9))
    summary = medprep.rle(tmp_path / "p", images=images, threshold=0.5)
    [row] = read_rows(tmp_path / "p_rle.csv")
    expected = np.zeros((40, 60))
    expected[10:20, 10:30] = 1
    assert row == {"ImageId": "a", "class": "liver", "EncodedPixels": plain_runs(expected)}
    assert [finding.code for finding in summary.findings] == ["wrong-size"]
