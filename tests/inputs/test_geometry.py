"""What kind of image a file is, where its frames lie, and how large its pixels are."""

import imagecodecs
import nibabel
import numpy as np
import pytest
from dicoms import AXIAL, dataset, item, mosaic, save, slice_at, stripped, tiled, to_bytes
from pydicom import uid
from support import read_rows

import medprep


def convert(tmp_path, *files, **settings):
    for number, ds in enumerate(files):
        save(tmp_path / f"src/{number}.dcm", ds)
    medprep.convert(tmp_path / "src", out=tmp_path / "out", **settings)
    return read_rows(tmp_path / "out/manifest.csv")


def slice_positions(tmp_path, ds):
    """For each NIfTI file that it gives: where the first pixel of each flat slice is, by value."""
    rows = convert(tmp_path, ds, format="nifti", window="none")
    volumes = [nibabel.load(tmp_path / "out" / name) for name in sorted({r["nifti"] for r in rows})]
    return [
        {
            np.unique(volume.dataobj[..., k]).item(): (
                volume.affine[:3] @ [0, 0, k, 1] * [-1, -1, 1]
            ).tolist()
            for k in range(volume.shape[2])
        }
        for volume in volumes
    ]


@pytest.mark.parametrize(
    "data",
    [
        stripped(dataset()),
        to_bytes(dataset(Modality=None)),
        stripped(dataset(SOPClassUID=uid.SecondaryCaptureImageStorage, RescaleType="HU")),
        stripped(slice_at(0, 1, SOPClassUID=uid.SecondaryCaptureImageStorage, KVP=120)),
    ],
    ids=["file meta", "SOP class", "units", "tube"],
)
def test_ct_is_known_by_whatever_says_so(tmp_path, data):
    other = stripped(dataset(SOPClassUID=uid.MRImageStorage, SOPInstanceUID="1.2"))
    ct, mr = convert(tmp_path, data, other, where="Modality=CT", skip="secondary", format="npy")
    assert (ct["Modality"], ct["notes"], mr["reason"]) == ("CT", "assumed-modality", "excluded")
    assert np.load(tmp_path / "out" / ct["npy"]).shape == (32, 24, 3)
    assert medprep.load(data, window="none", size=40)[0, 0] == -1000


def region(across, down, spatial_format=1, units=3):
    return item(
        RegionSpatialFormat=spatial_format,
        PhysicalUnitsXDirection=units,
        PhysicalUnitsYDirection=3,
        PhysicalDeltaX=across,
        PhysicalDeltaY=down,
    )


def shared(macro, **attributes):
    return {"SharedFunctionalGroupsSequence": [item(**{macro: [item(**attributes)]})]}


@pytest.mark.parametrize(
    ("attributes", "spacing", "note"),
    [
        ({"PixelSpacing": [2, 1], "ImagerPixelSpacing": [3, 3]}, "2 1", ""),
        ({"NominalScannedPixelSpacing": [2, 1]}, "2 1", "detector-spacing"),
        ({"ImagePlanePixelSpacing": [2, 1]}, "2 1", "detector-spacing"),
        (
            shared("FramePixelDataPropertiesSequence", ImagerPixelSpacing=[2, 1]),
            "2 1",
            "detector-spacing",
        ),
        ({"SequenceOfUltrasoundRegions": [region(9, 9, 2, 4), region(0.1, -0.2)]}, "2 1", ""),
        ({"SequenceOfUltrasoundRegions": [region(0.1, 0.1), region(0.2, 0.2)]}, " ", ""),
    ],
)
def test_spacing_is_found_wherever_the_standard_puts_it(tmp_path, attributes, spacing, note):
    (row,) = convert(tmp_path, dataset(Modality="OT", **attributes))
    assert (f"{row['spacing_y']} {row['spacing_x']}", row["notes"]) == (spacing, note)


@pytest.mark.parametrize(("size", "spacing"), [("6_4", "1.63 1.5"), ("266_266", " ")])
def test_a_png_takes_its_spacing_from_a_name_that_fits_it(tmp_path, size, spacing):
    data = bytes(imagecodecs.png_encode(np.ones((4, 6), np.uint16)))
    save(tmp_path / f"src/slice_0001_{size}_1.50_1.63.png", data)
    (row,) = convert(tmp_path, input="png")
    assert f"{row['spacing_y']} {row['spacing_x']}" == spacing


def spect(image_type, **attributes):
    frames = np.arange(1, 5, dtype=np.int16).repeat(16).reshape(4, 4, 4)
    detector = item(ImagePositionPatient=[-14, -10, 60], ImageOrientationPatient=AXIAL)
    return dataset(
        frames,
        Modality="NM",
        ImageType=["ORIGINAL", "PRIMARY", image_type],
        PixelSpacing=[4, 4],
        DetectorInformationSequence=[detector],
        **attributes,
    )


@pytest.mark.parametrize("step", [5, -5])
def test_spect_steps_from_its_detector(tmp_path, step):
    found = slice_positions(tmp_path, spect("RECON TOMO", SpacingBetweenSlices=step))
    assert found == [{n + 1: [-14, -10, 60 + step * n] for n in range(4)}]


def test_gated_spect_is_a_volume_for_each_time_slot(tmp_path):
    vectors = {"SliceVector": [1, 2, 1, 2], "TimeSlotVector": [2, 2, 1, 1]}
    found = slice_positions(tmp_path, spect("RECON GATED TOMO", SpacingBetweenSlices=5, **vectors))
    assert found == [{n: [-14, -10, 60], n + 1: [-14, -10, 65]} for n in (3, 1)]


def test_the_views_that_spect_is_made_from_are_no_slices(tmp_path):
    rows = convert(tmp_path, spect("TOMO", SpacingBetweenSlices=5))
    assert rows[0]["notes"] == "no-positions"


@pytest.mark.parametrize("direction", [1, -1])
def test_a_mosaic_is_a_volume(tmp_path, direction):
    found = slice_positions(tmp_path, mosaic(7, normal=(0, 0, direction)))
    assert found == [{n + 1: [-10, -20, 3 * n * direction] for n in range(7)}]


def test_a_mosaic_without_its_image_header_is_read_by_its_protocol(tmp_path):
    ds = mosaic(3)
    lines = ["lSize = 3", "asSlice[1].sPosition.dTra = 3.0", "ucImageNumbTra = 0x1"]
    del ds[0x00291010]
    ds.add_new(0x00291020, "OB", "".join(f"\nsSliceArray.{line}" for line in lines).encode())
    assert slice_positions(tmp_path, ds) == [{n + 1: [-10, -20, -3 * n] for n in range(3)}]


def test_a_grid_of_united_imaging_is_a_volume(tmp_path):
    ds = slice_at(0, 1, pixels=tiled(5, 2, 3), Modality="MR", ImageType=["ORIGINAL", "VFRAME"])
    block = ds.private_block(0x0065, "Image Private Header", create=True)
    block.add_new(0x51, "SQ", [item(ImagePositionPatient=[1, 2, -4 * n]) for n in range(5)])
    assert slice_positions(tmp_path, ds) == [{n + 1: [1, 2, -4 * n] for n in range(5)}]


@pytest.mark.parametrize(
    ("lost", "named"),
    [
        ([0x00291010], "direction"),
        ([0x00291010, 0x0019100A], "number of its tiles"),
        (["SpacingBetweenSlices"], "Spacing Between Slices"),
    ],
)
def test_a_mosaic_that_does_not_say_enough_fails_by_name(tmp_path, lost, named):
    ds = mosaic(3)
    ds.add_new(0x0019100A, "US", 3)
    for tag in lost:
        del ds[tag]
    (row,) = convert(tmp_path, ds, format="nifti")
    assert (row["reason"], row["nifti"]) == ("unsupported", "")
    assert named in row["message"]


def test_a_recipe_without_stacks_writes_a_mosaic_whole(tmp_path):
    (row,) = convert(tmp_path, mosaic(3), format="npy", window="none")
    assert np.array_equal(np.load(tmp_path / "out" / row["npy"]), tiled(3, 2, 2))
    assert row["notes"] == "mosaic"
