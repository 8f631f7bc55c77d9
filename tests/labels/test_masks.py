import json
import logging
from urllib.parse import unquote

import numpy as np
import pytest
from mask_support import ellipse, frame, listed, manifest, plain_runs, read_png, table, write_png
from support import CORPUS, SAMPLE_DATA, needs_corpus, run

import medprep
from medprep.errors import UsageError
from medprep.labels.mask_table import MaskStore
from medprep.labels.masks.names import file_names
from medprep.labels.masks.recognise import Flags, choose_dialect, recognise_data_set
from medprep.labels.masks.targets import Target
from medprep.labels.readers.coco import read_coco
from medprep.labels.readers.run_table import read_rle_table
from medprep.labels.runs.dialects import DIALECTS
from medprep.tables.manifest import read_manifest
from medprep.training.masks import Masks


def choose(tmp_path, masks, flags=None, image_id="i{}", size=None, **counting):
    rows = ([image_id.format(n), plain_runs(mask, **counting)] for n, mask in enumerate(masks))
    runs = read_rle_table(table(tmp_path, "id,rle", *rows))
    size = size or masks[0].shape
    targets = [Target(i, i.id, size=size, size_from="--source-size") for i in runs.images]
    return choose_dialect(runs, targets, flags or Flags())


@pytest.mark.parametrize("order", ["row", "column"])
@pytest.mark.parametrize("base", [0, 1])
@pytest.mark.parametrize("relative", [False, True])
@pytest.mark.parametrize("width", [60, 80])
def test_runs_reveal_their_counting(tmp_path, order, base, relative, width):
    corners = ellipse(width=width)
    corners[0, 0] = corners[-1, -1] = 1
    choice = choose(
        tmp_path, [ellipse(width=width), corners], order=order, base=base, relative=relative
    )
    assert (choice.dialect, choice.notes) == (DIALECTS["kaggle"].but(order, base, relative), [])


@pytest.mark.parametrize("base", [0, 1])
def test_a_shape_at_the_edge_reveals_the_base(tmp_path, base):
    choice = choose(tmp_path, [ellipse(top=30 if base else -10)], base=base)
    assert (choice.dialect.base, choice.notes) == (base, [])


def test_what_cannot_be_known_is_assumed_aloud(tmp_path, caplog):
    choice = choose(tmp_path, [ellipse(60, 60)], order="row")
    assert (choice.dialect.name, choice.notes) == ("kaggle", ["assumed-order", "assumed-base"])
    assert "--order row" in caplog.text


def test_flags_are_obeyed_and_doubted(tmp_path):
    choice = choose(tmp_path, [ellipse()], Flags(order="row", base=1))
    assert (choice.dialect.order, choice.notes) == ("row", ["doubtful-order"])


def test_a_wrong_size_is_noticed(tmp_path):
    assert "doubtful-size" in choose(tmp_path, [ellipse()], size=(64, 64)).notes


def test_a_swapped_size_for_a_known_data_set_is_refused(tmp_path):
    with pytest.raises(UsageError, match="HEIGHTxWIDTH"):
        choose(tmp_path, [ellipse()], None, "case1_day0_slice_{}", (60, 40), order="row")


@pytest.mark.parametrize(
    ("header", "row", "name"),
    [
        ("ImageId,EncodedPixels", ["00003e153.jpg"], "airbus"),
        ("ImageId,ClassId,EncodedPixels", ["00003e153.jpg", "1"], "severstal"),
        ("ImageId,EncodedPixels", ["0a" * 32], "dsb2018"),
        ("id,annotation", ["0030fd0e6378"], "sartorius"),
        ("id,encoding", ["2f6ecfcdf"], "hubmap2021"),
        ("id,tissue_thickness,rle", ["10044", "4"], "hubmap2022"),
        ("id,rle", ["kidney_1_dense_0000"], "sennet"),
        ("img,rle_mask", ["00087a6bd4dc_01.jpg"], "carvana"),
        ("id,rle", ["10044"], None),
    ],
)
def test_data_sets_are_known_by_ids_and_columns(tmp_path, header, row, name):
    runs = read_rle_table(table(tmp_path, header, [*row, "1 2"]))
    assert recognise_data_set(runs) == DIALECTS.get(name)


@pytest.mark.parametrize(
    "text",
    [
        "id,class,rle\na.jpg,x_1,1 2\na.jpg,y,3 1\n",
        "a.jpg,x_1,1 2\na.jpg,y,3 1\nb.jpg,y,\n",
        "key,rle\na.jpg_x_1,1 2\na.jpg_y,3 1\n",
        "id,x_1,y\na.jpg,1 2,3 1\n",
        ",id,Class ID,rle\n0,a.jpg,x_1,1 2\n1,a.jpg,y,3 1\n",
    ],
)
def test_classes_are_found_in_any_shape_of_table(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    image = read_rle_table(tmp_path / "t.csv").images[0]
    assert (image.id, [cell[1:3] for cell in image.cells]) == (
        "a.jpg",
        [("x_1", "1 2"), ("y", "3 1")],
    )


def test_coco_polygons_are_a_named_failure(tmp_path):
    (tmp_path / "c.json").write_text('[{"image_id": 1, "segmentation": [[0, 0, 1, 1, 0, 1]]}]')
    assert read_coco(tmp_path / "c.json").images[0].cells[0].problem.reason == "unsupported"


def test_names_stay_inside_and_apart_on_any_file_system():
    texts = ["../x", "/x", "..", "a", "A", "%41", "CON", "a.", "é", "e\u0301", "x" * 300, "x" * 301]
    names = file_names(texts)
    assert len({name.casefold() for name in names.values()}) == len(texts)
    assert not any("/" in name or name[0] == "." or len(name) > 200 for name in names.values())
    assert [unquote(names[text]) for text in texts[:-2]] == texts[:-2]


@pytest.mark.parametrize(
    ("layout", "name", "expected"),
    [
        ("binary", "x/a", [[1, 1, 1, 0, 0]]),
        ("labels", "a", [[1, 1, 2, 2, 0]]),
        ("channels", "a", [[[1, 0], [1, 0], [1, 1], [0, 1], [0, 0]]]),
        ("instances", "x/a", [[1, 2, 2, 0, 0]]),
    ],
)
def test_layouts(tmp_path, layout, name, expected):
    rows = ["a", "y", "3 2"], ["a", "x", "1 2"], ["a", "x", "2 2"], ["b", "x", ""]
    path = table(tmp_path, "id,class,rle", *rows)
    summary = medprep.masks(
        path, out=tmp_path, source_size="1x5", layout=layout, format="npy", jobs=1
    )
    assert np.load(tmp_path / f"masks/{name}.npy").tolist() == expected
    assert summary.details.get("pixels_lost_to_overlap", 0) == (layout in ("labels", "instances"))
    store = MaskStore(tmp_path / "masks.csv")
    assert (store.layout, store.classes, len(store.rows)) == (layout, ["x", "y"], 4)
    assert [int(store.read(row).sum()) for row in store.rows] == [r.pixels for r in store.rows]


def test_bad_rows_fail_alone_and_name_their_lines(tmp_path):
    rows = [["ok", "2 2", 2, 2], ["odd", "1", 2, 2], ["far", "2 9", 2, 2], ["", "1 1", 2, 2]]
    path = table(tmp_path, "id,rle,height,width", *rows, ["huge", "1 1", 10**5, 10**5])
    result = run("masks", path, "--json")
    made = listed(tmp_path, "t_masks.csv")
    assert (result.returncode, json.loads(result.stdout)["failed"]) == (1, 4)
    assert [r["reason"] for r in made.values()] == ["", "bad-rle", "bad-rle", "no-id", "too-large"]
    assert made["far", ""]["message"].startswith("line 4: ")
    assert read_png(tmp_path / made["ok", ""]["mask"]).tolist() == [[0, 255], [255, 0]]


def test_sizes_come_from_images_beside_the_table_and_never_from_masks(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    write_png(tmp_path / "scans/a.png", np.zeros((40, 60), np.uint16))
    path = table(tmp_path, "id,rle", ["a", plain_runs(ellipse())], ["b", "1 1"])
    medprep.masks(path, size=8, jobs=1)
    medprep.masks(path, jobs=1)
    assert np.array_equal(read_png(tmp_path / "t_masks/a.png"), ellipse() * 255)
    assert listed(tmp_path, "t_masks.csv")["b", ""]["reason"] == "no-size"
    assert "1 (other runs or size)" in caplog.text
    with pytest.raises(UsageError, match=r"a\.png is 40x60"):
        medprep.masks(path, source_size="60x40", jobs=1)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [({}, "--source-size.*--images.*40 pixels"), ({"source_size": 10**5}, "limit")],
)
def test_an_unknown_or_absurd_size_writes_nothing(tmp_path, flags, cause):
    path = table(tmp_path, "id,rle", ["a", plain_runs(ellipse())])
    with pytest.raises(UsageError, match=cause):
        medprep.masks(path, **flags)
    assert list(tmp_path.iterdir()) == [path]


def test_the_sample_table_agrees_with_its_dicom_files(tmp_path):
    summary = medprep.masks(
        SAMPLE_DATA / "rle.csv", images=SAMPLE_DATA / "train_images", out=tmp_path
    )
    assert summary.ok > 0 == summary.failed


@needs_corpus
@pytest.mark.parametrize(
    "name",
    [
        "uwmgi/train.csv",
        "siim-sample/train-rle-sample.csv",
        "severstal-pseudo.csv",
        "coco-results-compressed.json",
    ],
)
def test_real_tables_need_no_flag(tmp_path, name):
    medprep.masks(CORPUS / "masks" / name, out=tmp_path, jobs=1)
    made, lines = listed(tmp_path), (CORPUS / "masks/expected.jsonl").read_text().splitlines()
    cases = [case for case in map(json.loads, lines) if case["file"] == name and case["pixels"]]
    assert cases
    for case in cases:
        pixels = np.argwhere(read_png(tmp_path / made[case["id"], case["class"] or ""]["mask"]))
        assert len(pixels) == case["pixels"]
        assert np.allclose(pixels.mean(axis=0), case["centroid"], atol=2e-3)


def test_a_slice_that_depth_repeats_has_one_mask_there_and_back(tmp_path):
    converted = manifest(tmp_path / "o", frame("a.dcm"), frame("a.dcm"), frame("b.dcm"))
    runs = plain_runs(ellipse())
    assert medprep.masks(table(tmp_path, "id,rle", ["a", runs]), images=converted, jobs=1).ok == 1
    write_png(tmp_path / "predicted/a.png", read_png(tmp_path / "o/masks/a.dcm.png"))
    medprep.rle(tmp_path / "predicted", images=converted, jobs=1)
    assert (tmp_path / "predicted_rle.csv").read_text().splitlines()[1] == f"a,{runs}"


def test_sizes_come_from_hubmaps_second_table_and_from_no_other(tmp_path):
    path = table(tmp_path, "id,encoding", ["aaa6a05cc", plain_runs(ellipse())])
    table(tmp_path, "id,width,height", ["aaa6a05cc", 99, 99], name="boxes.csv")
    with pytest.raises(UsageError, match="--source-size"):
        medprep.masks(path, jobs=1)
    sizes = ["aaa6a05cc.tiff", 60, 40], ["other.tiff", 1, 1]
    table(tmp_path, "image_file,width_pixels,height_pixels", *sizes, name="information.csv")
    medprep.masks(path, jobs=1)
    assert np.array_equal(read_png(tmp_path / "t_masks/aaa6a05cc.png"), ellipse() * 255)


def test_images_of_an_ambiguous_id_never_pass_for_empty(tmp_path):
    sources = "p/a.dcm", "q/a.dcm", "q/b.dcm", "q/c.dcm"
    frames = [*map(frame, sources), frame("m.dcm", number=0), frame("m.dcm", number=1)]
    converted = manifest(tmp_path / "o", *frames)
    runs = table(tmp_path, "id,rle", *([name, "1 2"] for name in "abm"))
    medprep.masks(runs, images=converted, jobs=1)
    masks = Masks(tmp_path / "o/masks.csv", list(read_manifest(converted)))
    assert masks.failed.tolist() == [True, True, False, False, True, True]
