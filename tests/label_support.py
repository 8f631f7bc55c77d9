"""Small series, and label files for them in every format."""

import runpy

import nibabel
import numpy as np
from dicoms import AXIAL, dataset
from pydicom import FileMetaDataset, uid
from support import SAMPLE_DATA, read_rows

import medprep

_writers = runpy.run_path(str(SAMPLE_DATA / "label_files.py"))
structure_set, segmentation = _writers["structure_set"], _writers["segmentation"]

SHAPE = (5, 20, 16)
BLOCK = np.zeros(SHAPE, bool)
BLOCK[1:4, 3:9, 2:7] = BLOCK[2, 9:12, 2:4] = True  # no flip or turn leaves it the same
DOT = np.zeros(SHAPE, bool)
DOT[3, 14:17, 10:13] = True


def save(ds, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    ds.save_as(path, enforce_file_format=True)
    return path


def series(folder, patient=1, number=1, heights=(0, 2, 4, 6, 8), cosines=AXIAL, **attributes):
    """Write slices that are bright where BLOCK is, and return their data sets."""
    images, study = [], f"1.2.{patient}"
    normal = np.cross(cosines[:3], cosines[3:])
    for place, height in enumerate(heights):
        own = {
            "PatientID": f"PAT{patient}",
            "StudyInstanceUID": study,
            "SeriesInstanceUID": f"{study}.{number}",
            "SOPInstanceUID": f"{study}.{number}.{place}",
            "FrameOfReferenceUID": f"{study}.0",
            "ImageOrientationPatient": list(cosines),
            "ImagePositionPatient": (normal * height + (-10, -20, 30.3 * patient))
            .round(4)
            .tolist(),
            "PixelSpacing": [0.5, 0.75],
            "SliceThickness": 2,
        }
        image = dataset(BLOCK[place % 5].astype(np.int16) * 1000, **own | attributes)
        image.file_meta = FileMetaDataset()
        image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        save(image, folder / f"{place}.dcm")
        images.append(image)
    return images


def rectangle(top, left, bottom, right):
    return np.array([(top, left), (top, right), (bottom, right), (bottom, left)], float)


def outlines(volume):
    """An outline along the pixels' edges for each row of each slice, which must be one run."""
    lines = ((k, row, np.flatnonzero(volume[k, row])) for k, row in np.argwhere(volume.any(axis=2)))
    return [(k, rectangle(y - 0.5, x[0] - 0.5, y + 0.5, x[-1] + 0.5)) for k, y, x in lines]


def ras_affine(images):
    """The affine of NIfTI data that is `volume.T`."""
    first, second = (np.array(image.ImagePositionPatient, float) for image in images[:2])
    across, down = np.reshape(np.array(images[0].ImageOrientationPatient, float), (2, 3))
    affine = np.eye(4)
    affine[:3] = np.transpose([across * 0.75, down * 0.5, second - first, first])
    return np.diag([-1, -1, 1, 1]) @ affine


def save_nifti(path, volume, affine):
    path.parent.mkdir(parents=True, exist_ok=True)
    data = volume.astype(np.uint8) if volume.dtype == bool else volume
    nibabel.save(nibabel.Nifti1Image(data.T, affine), path)
    return path


def convert(src, out, **settings):
    medprep.convert(src, out=out, **{"format": "npy", "window": "none"} | settings)
    return out / "manifest.csv"


def make_masks(src, manifest, out, **flags):
    """Return the summary, the rows, and the volumes by stack and class."""
    summary = medprep.masks(src, images=manifest, out=out, **{"format": "npy"} | flags)
    rows, slices = read_rows(out / "masks.csv"), {}
    for row in rows:
        if row["mask"].endswith(".npy"):
            key = row["stack"].rpartition("/")[2], row["class"]
            slices.setdefault(key, []).append(np.load(out / row["mask"]))
    return summary, rows, {key: np.array(arrays) for key, arrays in slices.items()}


def codes(summary):
    return {finding.code for finding in summary.findings}
