"""Inference sees what training saw: `load`, `load_stack`, `[[when]]` and `--chest-wall`."""

from collections import defaultdict

import cv2
import h5py
import joblib
import numpy as np
import pytest
from dicoms import ROOT_UID, anatomy, dataset, save, save_series, slice_at, to_bytes
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from support import read_rows

import medprep
from medprep.errors import UsageError


def convert(src, out, recipe=None, **settings):
    with joblib.parallel_config("sequential"):
        medprep.convert(src, recipe, out=out, **settings)
    return read_rows(out / "manifest.csv")


def breast(side, reach=30, margin=0):
    pixels = np.full((90, 60), 100, np.uint16)
    cv2.ellipse(pixels, (0, 48), (reach, 35), 0, 0, 360, 2000, -1)
    pixels[40:43, 8:11] = 4000
    pixels[2:4, 45:55] = 4095  # a label
    pixels = np.pad(pixels, [(0, 0), (margin, 0)], constant_values=100)
    return pixels if side == "left" else pixels[:, ::-1].copy()


def mammogram(pixels, number=0, **attributes):
    uids = {"SeriesInstanceUID": f"{ROOT_UID}.7.1", "SOPInstanceUID": f"{ROOT_UID}.7.1.{number}"}
    same = {"Modality": "MG", "SOPClassUID": "1.2.840.10008.5.1.4.1.1.1.2"}
    return dataset(pixels, **same | uids | {"PixelSpacing": [0.5, 0.5]} | attributes)


@pytest.fixture(scope="module")
def kinds(tmp_path_factory):
    """A folder for each kind of image."""
    src = tmp_path_factory.mktemp("kinds")
    save_series(src / "ct")
    save(src / "ct/scout.dcm", slice_at(9, 9, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]))
    save_series(src / "mr", heights=(0, 3, 5), series=2, Modality="MR")
    for number, side in enumerate(["left", "right"]):
        save(src / f"mg/{side}.dcm", mammogram(breast(side, 25 + 10 * number), number))
    frames = np.stack([anatomy(seed=n) * (n + 1) for n in range(3)])
    other = {"PixelSpacing": [1, 0.5], "SOPClassUID": "1.2.840.10008.5.1.4.1.1.12.1"}
    save(src / "cine/1.dcm", mammogram(frames, 5, Modality="XA", SeriesInstanceUID="1.5", **other))
    photo = np.random.default_rng(0).integers(0, 255, (20, 30, 3), np.uint8)
    save(src / "photo/1.dcm", dataset(photo, True, SeriesInstanceUID="1.6", PixelSpacing=[1, 1]))
    return src


@settings(max_examples=20, phases=[Phase.generate])
@given(
    recipe=st.fixed_dictionaries(
        {"window": st.sampled_from(["auto", "none", "p1..p99", ["brain", "bone"]])},
        optional={
            "crop": st.just("body"),
            "size": st.just((20, 28)),
            "spacing": st.just(0.8),
            "percentiles_over": st.just("stack"),
            "chest_wall": st.just("right"),
            "neighbours": st.just([-1, 0]),
            "depth": st.just(2),
            "stack_by": st.sampled_from(["series", "folder", "file"]),
            "skip": st.just("localizer"),
            "when": st.just([{"where": "Modality=MR|MG", "window": "p5..p95", "bits": 16}]),
        },
    )
)
def test_loading_equals_converting_or_refuses(kinds, tmp_path_factory, recipe):
    out = tmp_path_factory.mktemp("out")
    rows = convert(kinds, out, format=["npy", "h5"], headers=False, **recipe)
    assert {row["status"] for row in rows} <= {"ok", "skipped"}
    saved = out / "recipe.toml"
    frames, volumes = defaultdict(list), defaultdict(set)
    for row in (row for row in rows if row["status"] == "ok"):
        frames[row["source"]].append(np.load(out / row["npy"]))
        volumes[row["source"].partition("/")[0]].add(row["h5"])

    loaded = set()
    for source, arrays in frames.items():
        try:
            found = medprep.load(kinds / source, saved)
        except UsageError:
            continue
        np.testing.assert_array_equal(
            found, np.stack(arrays) if arrays[1:] else arrays[0], strict=True
        )
        loaded.add(source)
    if "depth" not in recipe:
        assert {"mg/left.dcm", "cine/1.dcm"} <= loaded

    for folder, paths in volumes.items():
        if len(paths) > 1:
            with pytest.raises(UsageError, match="stacks"):
                medprep.load_stack(kinds / folder, saved)
            continue
        with h5py.File(out / paths.pop()) as file:
            found = medprep.load_stack(kinds / folder, saved)
            np.testing.assert_array_equal(found, file["image"][()], strict=True)


def test_the_first_when_table_that_fits_counts_and_is_saved_and_resumed(kinds, tmp_path):
    text = (
        'format = "png"\nwindow = "p1..p99"\n'
        '[[when]]\nwhere = ["Modality=CT", "InstanceNumber<2"]\nwindow = ["brain", "bone"]\n'
        '[[when]]\nwhere = "Modality=CT"\nwindow = "{}"\n'
    )
    recipe, out = tmp_path / "mine.toml", tmp_path / "out"
    recipe.write_text(text.format("lung"))
    rows = {row["source"]: row for row in convert(kinds, out, recipe)}
    wanted = {"ct/1.dcm": ["brain", "bone"], "ct/2.dcm": "lung", "mr/1.dcm": "p1..p99"}
    assert [(rows[name]["when"], rows[name]["channels"]) for name in wanted] == [
        ("1", "2"),
        ("2", "1"),
        ("", "1"),
    ]
    for name, window in wanted.items():
        found = medprep.load(kinds / name, out / "recipe.toml")
        assert np.array_equal(found, medprep.load(kinds / name, window=window))
    assert medprep.convert(kinds, out / "recipe.toml", out=out).unchanged == len(rows)

    recipe.write_text(text.format("liver"))
    convert(kinds, out, recipe)
    liver = medprep.load(kinds / "ct/2.dcm", window="liver")
    assert np.array_equal(cv2.imread(out / rows["ct/2.dcm"]["png"], 0), liver)
    assert np.array_equal(medprep.load(kinds / "ct/1.dcm", recipe, window="liver").shape, (32, 24))


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"window": "lung"}, "needs a condition"),
        ({"where": "Modality=CT", "size": 64}, "'size' cannot be set there"),
        ({"where": "Modality=CT", "window": "lugn"}, r"\[\[when\]\].*Did you mean 'lung'"),
        ({"where": "Modality=CT", "window": "none"}, "that jpg cannot"),
        ("Modality=CT", "takes tables"),
    ],
)
def test_a_bad_when_table_is_named(kinds, tmp_path, table, cause):
    with pytest.raises(UsageError, match=cause):
        convert(kinds, tmp_path, when=[table])


@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
@pytest.mark.parametrize("shape", [{}, {"reach": 59}, {"margin": 12}])
def test_the_chest_wall_is_found_by_the_pixels(photometric, shape):
    def loaded(side, **recipe):
        pixels = breast(side, **shape)
        pixels = 4095 - pixels if photometric == "MONOCHROME1" else pixels
        ds = mammogram(pixels, PhotometricInterpretation=photometric, ImageLaterality="L")
        return medprep.load(to_bytes(ds), **recipe)

    for wanted in ("left", "right"):
        for side in ("left", "right"):
            assert np.array_equal(loaded(side, chest_wall=wanted), loaded(wanted))


def test_mirroring_is_recorded_and_spares_other_images(kinds, tmp_path):
    rows = {row["source"]: row for row in convert(kinds, tmp_path, chest_wall="left")}
    found = [
        [rows[name][column] for column in ("scale_x", "offset_x", "spacing_x", "notes")]
        for name in ("mg/left.dcm", "mg/right.dcm", "mr/0.dcm")
    ]
    assert found[:2] == [["1", "0", "0.5", ""], ["-1", "60", "0.5", "mirrored"]]
    assert (found[2][0], "no-chest-wall" in found[2][3]) == ("1", True)


def test_a_prediction_goes_back_through_crop_size_and_mirror(kinds):
    recipe = {"window": "0..4000", "crop": "body", "size": 200, "chest_wall": "left"}
    image, where = medprep.load(kinds / "mg/right.dcm", with_geometry=True, **recipe)
    lesion = breast("right", 35) == 4000
    assert np.array_equal(where.to_source(image > 200), lesion)
    probabilities = np.dstack([image / 255, np.ones(image.shape)]).astype(np.float16)
    back = where.to_source(probabilities)
    assert np.array_equal(back[..., 0] > 0.75, lesion)
    assert back[45, [59, 0], 1] == pytest.approx([1, 0])  # the crop hid the second
    assert (where.sources, where.affine) == ([kinds / "mg/right.dcm"], None)
    with pytest.raises(UsageError, match=r"\(2, 200, 200\), and the loaded array \(200, 200\)"):
        where.to_source(np.zeros((2, 200, 200)))


def test_sources_follow_the_slices_and_left_out_frames_get_the_nearest():
    files = [to_bytes(slice_at(n, n)) for n in range(5)]
    recipe = {"window": "bone", "depth": 3, "orient": "LPI"}
    volume, where = medprep.load_stack(files, with_geometry=True, **recipe)
    assert (where.sources, where.nearest) == (files[::-1], [0, 2, 4])
    back = where.to_source(volume)
    assert np.array_equal(back[where.nearest], volume)
    assert np.array_equal(back[0], medprep.load(files[4], window="bone"))
    assert len(back) == 5
