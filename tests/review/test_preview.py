import json
import shutil

import cv2
import numpy as np
import pytest
from dicoms import save, slice_at
from support import SAMPLE_DATA, read_rows, run

import medprep
from medprep.formats import decode
from medprep.review.channels import channel_names
from medprep.review.choosing import spread
from medprep.review.drawing.tile import Overlay, assign_colours, draw_tile

STUDY = "1.2.826.0.1.3680043.8.498.7.101"
SLICE = SAMPLE_DATA / "train_images" / STUDY / "3.dcm"
UID = f"{STUDY}.1.3"
FIRST, SECOND = assign_colours("ab").values()


def picture(path):
    return decode(path.read_bytes(), "png")


def find(sheet, tile):
    """Where the sheet holds exactly this tile."""
    tile = np.dstack([tile] * 3) if tile.ndim == 2 else tile
    x, y = cv2.minMaxLoc(cv2.matchTemplate(sheet, tile, cv2.TM_SQDIFF))[2]
    np.testing.assert_array_equal(sheet[y:, x:][: len(tile), : tile.shape[1]], tile)
    return y, x


def extent(tile, colour):
    """Top, left, bottom and right of a colour, the last two exclusive."""
    rows, columns = np.nonzero((tile == colour).all(axis=2))
    return rows.min(), columns.min(), rows.max() + 1, columns.max() + 1


@pytest.fixture(scope="module")
def padded(tmp_path_factory):
    """One slice at half its size, with 8 columns of padding on either side."""
    out = tmp_path_factory.mktemp("padded")
    medprep.convert(SLICE, out=out, window="brain", format="png", size=96)
    return out / "manifest.csv"


def overlaid(manifest, folder, **overlays):
    """The one tile of a sheet with overlays. It ends as far from the foot as it does without."""
    medprep.preview(manifest, out=folder, tile=96)
    plain = picture(folder / "preview.png")
    y, x = find(plain, picture(manifest.parent / "png/3.dcm.png"))
    medprep.preview(manifest, out=folder, tile=96, **overlays)
    return picture(folder / "preview.png")[y - len(plain) :, x:][:96, :96]


def test_each_window_stands_beside_the_composite_and_only_the_sheet_is_left(tmp_path):
    src = shutil.copy(SLICE, tmp_path)
    flags = ["-w", "brain", "-w", "bone", "-f", "png", "--channel-order", "bgr"]
    finished = run("preview", src, *flags, "--tile", 192, "--json")
    assert json.loads(finished.stdout)["ok"] == 1
    sheet = picture(tmp_path / "3.dcm_preview.png")
    brain, bone = (medprep.load(SLICE, medprep.Recipe(window=w)) for w in ("brain", "bone"))
    places = [find(sheet, tile) for tile in (np.dstack([brain, bone, 0 * bone]), brain, bone)]
    assert places == sorted(places)
    assert {p.name for p in tmp_path.iterdir()} == {"3.dcm", "3.dcm_preview.png", "3.dcm_.medprep"}


@pytest.mark.parametrize("on_converted", [False, True])
def test_masks_land_on_the_resized_image_in_a_colour_a_class(padded, tmp_path, on_converted):
    def block(top, left):
        return " ".join(f"{column * 192 + top + 1} 20" for column in range(left, left + 40))

    table = tmp_path / "rle.csv"
    table.write_text(f"id,class,rle\n{UID},a,{block(10, 100)}\n{UID},b,{block(120, 20)}\n")
    sizing = {"images": padded} if on_converted else {"source_size": "192x160"}
    medprep.masks(table, dialect="kaggle", out=tmp_path, **sizing)
    tile = overlaid(padded, tmp_path, masks=tmp_path / "masks.csv")
    assert extent(tile, FIRST) == (5, 58, 15, 78)
    assert extent(tile, SECOND) == (60, 18, 70, 38)


def test_a_mask_of_another_shape_is_a_failure_and_is_not_drawn(padded, tmp_path):
    (tmp_path / "rle.csv").write_text(f"id,rle\n{UID},1 5000\n")
    medprep.masks(tmp_path / "rle.csv", dialect="kaggle", source_size="160x192")
    summary = medprep.preview(padded, out=tmp_path, tile=96, masks=tmp_path / "rle_masks.csv")
    assert [(f.kind, f.code) for f in summary.findings] == [("failed", "misfit")]
    find(picture(tmp_path / "preview.png"), picture(padded.parent / "png/3.dcm.png"))


def test_boxes_are_moved_once_whether_or_not_the_table_was(padded, tmp_path):
    (tmp_path / "given.csv").write_text(f"id,x,y,width,height\n{UID},100,10,40,20\n")
    medprep.boxes(tmp_path / "given.csv", padded, out=tmp_path)
    for table in ("given.csv", "boxes.csv"):
        assert extent(overlaid(padded, tmp_path, boxes=tmp_path / table), FIRST) == (5, 58, 15, 78)


def test_a_slice_is_read_from_its_volume_and_a_lost_file_is_reported(tmp_path):
    medprep.convert(SLICE.parent, out=tmp_path, window="brain", format="h5", bits=16, jobs=1)
    assert medprep.preview(tmp_path / "manifest.csv", tile=192).ok == 6
    sixteen_bits = medprep.load(SLICE, medprep.Recipe(window="brain", format="npy", bits=16))
    find(picture(tmp_path / "preview.png"), np.rint(sixteen_bits / 257).astype(np.uint8))
    (tmp_path / read_rows(tmp_path / "manifest.csv")[0]["h5"]).unlink()
    assert medprep.preview(tmp_path / "manifest.csv").failed == 6


def test_settings_are_refused_for_finished_images(padded):
    with pytest.raises(medprep.MedprepError, match="--window is for converting"):
        medprep.preview(padded, window="bone")


def test_a_dry_run_writes_nothing(padded, tmp_path):
    assert medprep.preview(padded, out=tmp_path, dry_run=True).ok == 1
    assert not list(tmp_path.iterdir())


def test_a_speck_survives_shrinking():
    mask = np.zeros((3000, 3000), bool)
    mask[1500, 2999] = True
    tile = draw_tile(np.zeros(mask.shape, np.uint8), 100, Overlay({"a": mask}), {"a": FIRST})
    assert extent(tile, FIRST) == (50, 99, 51, 100)


def test_many_classes_get_distinct_colours():
    assert len(set(assign_colours(map(str, range(120))).values())) == 120


def test_a_spread_does_not_pick_the_same_slice_of_every_series():
    picked = spread(range(1000), 10)
    assert [n // 100 for n in picked] == list(range(10))
    assert len({n % 100 for n in picked}) == 10


def test_channels_are_named_slice_by_slice():
    recipe = medprep.Recipe(window=["brain", "0:9"], neighbours=[-1, 0], format="npy")
    assert channel_names(recipe, 4, is_colour=False) == [
        *("brain 40:80, slice -1", "window 0:9, slice -1"),
        *("brain 40:80, slice +0", "window 0:9, slice +0"),
    ]


def test_with_neighbours_a_box_is_also_drawn_on_its_own_slice_alone(tmp_path):
    flags = {"window": "brain", "neighbours": [-1, 0, 1], "format": "png", "size": 96}
    medprep.convert(SLICE.parent, out=tmp_path, jobs=1, **flags)
    (tmp_path / "b.csv").write_text("id,x,y,width,height\n3,40,40,60,60\n")
    medprep.preview(tmp_path / "manifest.csv", boxes=tmp_path / "b.csv", count=1, tile=96)
    sheet = picture(tmp_path / "preview.png")[-110:]
    quarters = np.array_split((sheet == FIRST).all(axis=2), 4, axis=1)
    assert [quarter.any() for quarter in quarters] == [True, False, True, False]


@pytest.mark.parametrize("orient", [None, "RAS", "ASL"])
def test_three_planes_show_the_patients_sides_however_the_volume_is_turned(tmp_path, orient):
    volume = np.zeros((8, 16, 16), np.int16)
    volume[4:, :9, 7:] = 1000  # superior, anterior and on the patient's left
    for n, pixels in enumerate(volume):
        save(tmp_path / f"src/{n}.dcm", slice_at(n, n, pixels=pixels))
    medprep.convert(tmp_path / "src", out=tmp_path, window="500:1000", format="h5", orient=orient)
    medprep.preview(tmp_path / "manifest.csv", tile=64, count=1)
    planes = picture(tmp_path / "preview.png")[69:, 16:]

    def bright_corner(tile):
        corners = {"top left": (14, 14), "top right": (14, 50), "low left": (50, 14)}
        return [name for name, at in corners.items() if (planes[:, 67 * tile :][at] == 255).all()]

    assert [bright_corner(tile) for tile in range(3)] == [
        ["top right"],
        ["top right"],
        ["top left"],
    ]


def test_original_names_are_not_drawn_into_a_pseudonymised_output(tmp_path):
    out = tmp_path / "out"
    medprep.convert(SLICE, out=out, privacy="pseudonymise", key_file=tmp_path / "key")
    with pytest.raises(medprep.MedprepError, match="pseudonymised output"):
        medprep.preview(SLICE, out=out)
    (tmp_path / "b.csv").write_text(f"id,x,y,width,height\n{UID},40,40,60,60\n")
    medprep.preview(out / "manifest.csv", boxes=tmp_path / "b.csv", key_file=tmp_path / "key")
    assert (picture(out / "preview.png")[70:] == FIRST).all(axis=2).any()
