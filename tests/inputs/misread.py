"""Keeps what release 0.1 made of files that it misread, as `misread.tar.gz`.

Run it with that release installed: python tests/inputs/misread.py
"""

import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import imagecodecs
import numpy as np
from pydicom import uid

ARCHIVE = Path(__file__).with_suffix(".tar.gz")
JOBS = {
    "frames": "convert src -f png",
    "volumes": "convert src -f h5 --where Modality=CT|MR",
    "cropped": "convert src -f npy --crop body --where Rows=40",
}


def misread_files():
    """By path. Release 0.1 read those under `sound` rightly."""
    from dicoms import RGB, anatomy, dataset, lut, mosaic, slice_at, stripped, to_bytes, with_frames

    ramp = np.arange(64, dtype=np.int16).reshape(8, 8)
    padded = dataset(ramp, BitsStored=12)
    padded.add_new("PixelPaddingValue", "SS", -32768)
    rgb = imagecodecs.jpeg8_encode(RGB, lossless=True, colorspace="RGB", outcolorspace="RGB")
    ybr = dataset(RGB, colour=True, PhotometricInterpretation="YBR_FULL_422")
    text = dataset(ramp, Modality="OT", SpecificCharacterSet="ISO_IR 100", SeriesDescription="C½ur")
    alone = {
        "narrow-voi": dataset(ramp, Modality="DX", VOILUTSequence=lut(0, range(0, 4096, 64))),
        "angiography": dataset(ramp, Modality="XA", ModalityLUTSequence=lut(0, ramp.ravel() ** 2)),
        "padded": padded,
        "called-ybr": with_frames(ybr, uid.JPEGLosslessSV1, [rgb]),
        "pages": dataset(np.stack([ramp, ramp.T]), Modality="OT", NumberOfFrames=None),
        "latin-9": text,
        "stripped": dataset(ramp),
        "mosaic": mosaic(3),
    }
    for number, ds in enumerate(alone.values()):
        ds.SeriesInstanceUID = ds.SOPInstanceUID = f"1.2.{number}"
    files = alone | {"stripped": stripped(alone["stripped"])}
    files["latin-9"] = to_bytes(text).replace(b"ISO_IR 100", b"ISO_IR 203")
    for n in range(3):
        files[f"sound/{n}"] = slice_at(n, n, 2, anatomy(8, 8))
        files[f"copied/{n}"] = files[f"copied/{n} (1)"] = slice_at(n, n, 3, ramp + n)
        files[f"passes/a{n}"] = slice_at(5 * n, n, 4, ramp, AcquisitionNumber=1)
        files[f"passes/b{n}"] = slice_at(5 * n + 6, 3 + n, 4, -ramp, AcquisitionNumber=2)
    for n, side in enumerate(((0, 25), (25, 0))):
        breast = np.pad(np.full((20, 15), 900, np.int16), ((10, 10), side))
        files[f"breasts/{n}"] = slice_at(0, n, 5, breast, Modality="MG", ImagePositionPatient=None)
    return files


if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parent.parent))
    from dicoms import save

    with tempfile.TemporaryDirectory() as scratch:
        for name, file in misread_files().items():
            os.utime(save(Path(scratch, "src", name), file), (1_700_000_000, 1_700_000_000))
        for out, job in JOBS.items():
            command = [sys.executable, "-m", "medprep", *job.split(), "--out", out]
            subprocess.run(command, cwd=scratch, check=True)
        with tarfile.open(ARCHIVE, "w:gz") as archive:
            for path in sorted(Path(scratch).iterdir()):
                archive.add(path, path.name)
