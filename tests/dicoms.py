"""Makes real DICOM bytes for tests, with pydicom and imagecodecs, and reads them back."""

import io
import struct
import warnings

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import encaps, uid
from pydicom.dataset import Dataset, FileMetaDataset

import medprep
from medprep.errors import InputError

ROOT_UID = "1.2.826.0.1.3680043.8.498"
AXIAL = [1, 0, 0, 0, 1, 0]
RGB = np.dstack([np.full((16, 16), level, np.uint8) for level in (200, 90, 30)])


def anatomy(rows=32, columns=24, seed=0):
    """Hounsfield units: a noisy disc with a bright rim, in air."""
    y, x = np.ogrid[-1 : 1 : rows * 1j, -1 : 1 : columns * 1j]
    radius = np.hypot(y, x)
    hu = np.select([radius < 0.6, radius < 0.75], [40, 900], -1000)
    return (hu + np.random.default_rng(seed).integers(-20, 20, hu.shape)).astype(np.int16)


def item(**attributes):
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def dataset(pixels=None, colour=False, **attributes):
    """A CT slice holding these stored values. An attribute given as None is left out."""
    pixels = anatomy() if pixels is None else np.asarray(pixels)
    shape = pixels.shape[:-1] if colour else pixels.shape
    bits = attributes.get("BitsStored") or 8 * pixels.itemsize
    defaults = {
        "SOPClassUID": uid.CTImageStorage,
        "SOPInstanceUID": f"{ROOT_UID}.9",
        "StudyInstanceUID": f"{ROOT_UID}.1",
        "SeriesInstanceUID": f"{ROOT_UID}.1.1",
        "PatientID": "P1",
        "Modality": "OT" if colour else "CT",
        "Rows": shape[-2],
        "Columns": shape[-1],
        "NumberOfFrames": shape[0] if len(shape) == 3 else None,
        "SamplesPerPixel": 3 if colour else 1,
        "PlanarConfiguration": 0 if colour else None,
        "PhotometricInterpretation": "RGB" if colour else "MONOCHROME2",
        "BitsAllocated": 8 * pixels.itemsize,
        "BitsStored": bits,
        "HighBit": bits - 1,
        "PixelRepresentation": int(pixels.dtype.kind == "i"),
        "RescaleSlope": None if colour else 1,
        "RescaleIntercept": None if colour else 0,
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        ds = item(**{k: v for k, v in (defaults | attributes).items() if v is not None})
    if pixels.dtype.kind == "f":
        setattr(
            ds,
            "FloatPixelData" if pixels.itemsize == 4 else "DoubleFloatPixelData",
            pixels.tobytes(),
        )
    else:
        ds.add_new("PixelData", "OW" if pixels.itemsize > 1 else "OB", pixels.tobytes())
    ds.file_meta = FileMetaDataset()
    ds.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return ds


def in_syntax(ds, syntax):
    ds.file_meta.TransferSyntaxUID = syntax
    return ds


def with_frames(ds, syntax, frames, **options):
    """Replace the pixel data by these compressed frames."""
    ds.PixelData = encaps.encapsulate([bytes(frame) for frame in frames], **options)
    ds["PixelData"].VR, ds["PixelData"].is_undefined_length = "OB", True
    return in_syntax(ds, syntax)


def lossless_jpeg(pixels):
    return imagecodecs.jpeg8_encode(pixels.view("u2"), lossless=True, predictor=1, bitspersample=16)


def jpeg2000(pixels, **options):
    return imagecodecs.jpeg2k_encode(pixels, codecformat="j2k", **({"reversible": True} | options))


def to_bytes(ds):
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        pydicom.dcmwrite(file, ds, enforce_file_format=True)
    return file.getvalue()


def save(path, ds):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(ds if isinstance(ds, bytes) else to_bytes(ds))
    return path


def slice_at(z, number, series=1, pixels=None, **attributes):
    placed = {
        "StudyInstanceUID": f"{ROOT_UID}.{series}",
        "SeriesInstanceUID": f"{ROOT_UID}.{series}.1",
        "SOPInstanceUID": f"{ROOT_UID}.{series}.1.{number}",
        "PatientID": f"P{series}",
        "InstanceNumber": number,
        "ImagePositionPatient": [-10, -20, z],
        "ImageOrientationPatient": AXIAL,
        "PixelSpacing": [0.5, 0.5],
    }
    pixels = anatomy(seed=100 * series + number) if pixels is None else pixels
    return dataset(pixels, **(placed | attributes))


def save_series(folder, heights=(0, 2, 4, 6), series=1, **attributes):
    """`0.dcm`, `1.dcm`, ... at these heights. Returns their Hounsfield units in that order."""
    for number, z in enumerate(heights):
        save(folder / f"{number}.dcm", slice_at(z, number, series, **attributes))
    return np.stack([anatomy(seed=100 * series + number) for number in range(len(heights))])


def windowed(hu, level, width, top=255):
    return np.rint(np.clip((np.asarray(hu, float) - level) / width + 0.5, 0, 1) * top)


def lut(first, entries, bits=16, data=None):
    table = item()
    table.add_new("LUTDescriptor", "US", [len(entries) % 65536, first % 65536, bits])
    table.add_new("LUTData", "OW", data or np.array(entries, "<u2").tobytes())
    return [table]


def enhanced(heights, **attributes):
    """Flat frames of 0, 10, 20... at these heights. Each attribute has a value for each frame."""
    frames = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=[0, 0, z])],
            **{keyword: each[n] for keyword, each in attributes.items()},
        )
        for n, z in enumerate(heights)
    ]
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=AXIAL)],
        PixelMeasuresSequence=[item(PixelSpacing=[1, 1])],
    )
    pixels = np.stack([np.full((4, 4), 10 * n, np.int16) for n in range(len(heights))])
    return dataset(
        pixels, SharedFunctionalGroupsSequence=[shared], PerFrameFunctionalGroupsSequence=frames
    )


def stripped(ds):
    """Its bytes with neither Modality nor SOP Class UID, as RSNA publishes them."""
    ds.file_meta.MediaStorageSOPClassUID = ds.SOPClassUID
    del ds.SOPClassUID, ds.Modality
    return to_bytes(ds)


def values(ds):
    """The modality values that medprep finds in a data set, or in its bytes."""
    return medprep.load(ds if isinstance(ds, bytes) else to_bytes(ds), window="none")


def notes(ds):
    """The notes on its header and first frame."""
    # Imported here, so that the files can be made under an older release too.
    from medprep.inputs.dicom.file import DicomFile
    from medprep.sources.readers import BytesReader

    file = DicomFile(BytesReader(ds if isinstance(ds, bytes) else to_bytes(ds)))
    file.describe()
    return file.frame(0).notes | file.notes


def reason(ds):
    """The reason for which it is refused."""
    with pytest.raises(InputError) as caught:
        values(ds)
    return caught.value.reason


def big_endian(pixels):
    ds = in_syntax(dataset(pixels), uid.ExplicitVRBigEndian)
    ds.PixelData = pixels.byteswap().tobytes()
    return ds


def rle(ds):
    ds.compress(uid.RLELossless, encoding_plugin="pydicom")
    return ds


LOSSLESS = {
    "explicit": dataset,
    "implicit": lambda p: in_syntax(dataset(p), uid.ImplicitVRLittleEndian),
    "deflated": lambda p: in_syntax(dataset(p), uid.DeflatedExplicitVRLittleEndian),
    "big-endian": big_endian,
    "rle": lambda p: rle(dataset(p)),
    "jpeg": lambda p: with_frames(dataset(p), uid.JPEGLosslessSV1, [lossless_jpeg(p)]),
    "jpeg-ls": lambda p: with_frames(
        dataset(p), uid.JPEGLSLossless, [imagecodecs.jpegls_encode(p.view("u2"))]
    ),
    "jpeg-2000": lambda p: with_frames(dataset(p), uid.JPEG2000Lossless, [jpeg2000(p)]),
    "htj2k": lambda p: with_frames(
        dataset(p), uid.HTJ2KLossless, [imagecodecs.htj2k_encode(p, reversible=True)]
    ),
}


def csa_header(**numbers):
    """Siemens' private image header, holding these lists of numbers."""
    data = b"SV10\4\3\2\1" + struct.pack("<2I", len(numbers), 77)
    for name, listed in numbers.items():
        data += struct.pack("<64si4s3i", name.encode(), len(listed), b"FD", 4, len(listed), 77)
        for text in (f"{number:<15}\0".encode() for number in listed):
            data += struct.pack("<4i", len(text), len(text), 77, len(text)) + text
    return data


def tiled(count, down, across):
    """Tiles of 4 x 6 pixels, of which the first holds 1, the second 2, and those left over 0."""
    numbers = np.pad(np.arange(1, count + 1), (0, down * across - count)).reshape(down, across)
    return np.kron(numbers, np.ones((4, 6))).astype(np.int16)


def mosaic(count, normal=(0, 0, 1), **attributes):
    """A Siemens mosaic whose tiles are 3 mm apart, the first at (-10, -20, 0)."""
    side = int(np.ceil(np.sqrt(count)))
    corner = [-10 - (side - 1) * 6 / 2 * 0.5, -20 - (side - 1) * 4 / 2 * 2, 0]
    usual = {"Modality": "MR", "ImageType": ["ORIGINAL", "PRIMARY", "M", "MOSAIC"]}
    usual |= {"ImagePositionPatient": corner, "PixelSpacing": [2, 0.5], "SpacingBetweenSlices": 3}
    ds = slice_at(0, 1, pixels=tiled(count, side, side), **usual | attributes)
    header = csa_header(NumberOfImagesInMosaic=[count], SliceNormalVector=normal)
    ds.private_block(0x0029, "SIEMENS CSA HEADER", create=True).add_new(0x10, "OB", header)
    return ds


def pet(tracer=(), **attributes):
    """1,000 Bq/ml in 70 kg, one half-life after an injection of 140 MBq: an SUV of 1."""
    injection = {
        "RadionuclideTotalDose": 140e6,
        "RadionuclideHalfLife": 3600,
        "RadiopharmaceuticalStartTime": "100000",
    } | dict(tracer)
    usual = {
        "SOPClassUID": uid.PositronEmissionTomographyImageStorage,
        "Modality": "PT",
        "Units": "BQML",
        "DecayCorrection": "START",
        "PatientWeight": 70,
        "RescaleSlope": 2,
        "ActualFrameDuration": 1,
        "RadiopharmaceuticalInformationSequence": [
            item(**{keyword: value for keyword, value in injection.items() if value is not None})
        ],
        **dict.fromkeys(("SeriesDate", "AcquisitionDate"), "20200202"),
        **dict.fromkeys(("SeriesTime", "AcquisitionTime"), "110000"),
    }
    return slice_at(0, 1, pixels=np.full((4, 4), 500, np.int16), **usual | attributes)
