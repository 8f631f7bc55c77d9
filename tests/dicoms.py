"""Makes real DICOM bytes for tests, with pydicom and imagecodecs."""

import io
import warnings

import imagecodecs
import numpy as np
import pydicom
from pydicom import encaps, uid
from pydicom.dataset import Dataset, FileMetaDataset

ROOT_UID = "1.2.826.0.1.3680043.8.498"
AXIAL = [1, 0, 0, 0, 1, 0]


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
