"""What medprep is timed against: `python benchmarks/rivals.py NAME SRC OUT`.

Each takes a folder of files at a time on joblib's workers, and imports only what it uses. Those
named `pydicom_*` are the plain scripts that people write. `images.py` gives all others the settings
of medprep's workers.
"""

import json
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from joblib import Parallel, delayed

JOBS = int(os.environ.get("JOBS", "2"))
WINDOWS = ((500, 1800), (400, 650), (80, 300))


def _grey(values, level, width):
    return (((values - level) / width + 0.5).clip(0, 1) * 255).round().astype("uint8")


def _read(path):
    import pydicom

    dataset = pydicom.dcmread(path)
    slope, intercept = dataset.get("RescaleSlope", 1), dataset.get("RescaleIntercept", 0)
    return dataset, dataset.pixel_array * float(slope) + float(intercept)


def _write_header(dataset, path):
    path.write_text(
        json.dumps({e.keyword: str(e.value) for e in dataset if e.VR not in ("OB", "OW")})
    )


def _write_image(path, image):
    import cv2

    cv2.setNumThreads(1)
    full_chroma = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
    assert cv2.imwrite(path, image, full_chroma if path.endswith("jpg") else [])


@cache
def _grey_table(dtype, slope, intercept, windows):
    """The greys of every stored value: one byte, or three windows in one word."""
    import numpy as np

    values = np.arange(1 << 16, dtype="u2").view(dtype) * slope + intercept
    greys = [_grey(values, *window) for window in windows]
    return greys[0] if len(greys) == 1 else np.stack([*greys, greys[0]], 1).view("i4").ravel()


def _look_up(stored, slope, intercept, windows=WINDOWS):
    """Windows as medprep does it, in one pass. Three give RGB with a fourth, unused channel."""
    import cv2

    cv2.setNumThreads(1)
    greys = cv2.LUT(stored.view("u2"), _grey_table(stored.dtype, slope, intercept, windows))
    return greys if len(windows) == 1 else greys.view("u1").reshape(*stored.shape, 4)


def _quick_windows(stored, slope, intercept):
    import cv2

    return cv2.cvtColor(_look_up(stored, slope, intercept), cv2.COLOR_RGBA2BGR)


def pydicom_jpg(paths, out, format="jpg"):
    import numpy as np

    for path in paths:
        dataset, values = _read(path)
        _write_image(f"{out / path.name}.{format}", np.dstack([_grey(values, *w) for w in WINDOWS]))
        _write_header(dataset, out / f"{path.name}.json")


def pydicom_png(paths, out):
    pydicom_jpg(paths, out, "png")


def pydicom_resized(paths, out):
    import cv2

    for path in paths:
        dataset, values = _read(path)
        grey = _grey(values, float(dataset.WindowCenter), float(dataset.WindowWidth))
        _write_image(
            f"{out / path.name}.jpg", cv2.resize(grey, (1024, 768), interpolation=cv2.INTER_AREA)
        )
        _write_header(dataset, out / f"{path.name}.json")


def _in_order(paths):
    return sorted(map(_read, paths), key=lambda pair: float(pair[0].ImagePositionPatient[2]))


def pydicom_neighbours(paths, out):
    import numpy as np

    greys = [_grey(values, 40, 80) for _, values in _in_order(paths)]
    padded = [greys[0], *greys, greys[-1]]
    for n in range(len(greys)):
        _write_image(f"{out / str(n)}.jpg", np.dstack(padded[n : n + 3]))


def h5py_gzip(paths, out, windowed=False):
    import h5py
    import numpy as np
    import pydicom

    datasets = sorted(map(pydicom.dcmread, paths), key=lambda d: float(d.ImagePositionPatient[2]))
    volume = np.stack([d.pixel_array.astype("int16") + int(d.RescaleIntercept) for d in datasets])
    if windowed:
        volume = np.stack([_quick_windows(one, 1, 0) for one in volume])
    with h5py.File(out / "volume.h5", "w") as file:
        file.create_dataset("image", data=volume, chunks=(1, *volume.shape[1:]), compression="gzip")


def h5py_gzip_windowed(paths, out):
    h5py_gzip(paths, out, windowed=True)


def dicomsdl_jpg(paths, out, format="jpg", resized=False, opened=None):
    import cv2
    import dicomsdl

    for path in paths:
        dataset = opened or dicomsdl.open(str(path))
        values = dataset.pixelData(storedvalue=True), dataset.RescaleSlope, dataset.RescaleIntercept
        if resized:
            grey = _look_up(*values, ((dataset.WindowCenter, dataset.WindowWidth),))
            image = cv2.resize(grey, (1024, 768), interpolation=cv2.INTER_AREA)
        elif format == "jpg":  # the encoder drops a fourth channel itself, which saves a copy
            image = _look_up(*values, WINDOWS[::-1])
        else:
            image = _quick_windows(*values)
        _write_image(f"{out / path.name}.{format}", image)
        small = {e.tag(): str(e.value()) for e in dataset if e.length() < 1024}
        (out / f"{path.name}.json").write_text(json.dumps(small))


def dicomsdl_threaded(paths, out):
    """For a mount. dicomsdl would hold the interpreter's lock while it waits, so Python reads."""
    import dicomsdl

    def convert(path):
        dicomsdl_jpg([path], out, opened=dicomsdl.open_memory(path.read_bytes()))

    with ThreadPoolExecutor(12) as threads:
        list(threads.map(convert, paths))


def dicomsdl_png(paths, out):
    dicomsdl_jpg(paths, out, "png")


def dicomsdl_resized(paths, out):
    dicomsdl_jpg(paths, out, resized=True)


def floor(paths, out):
    """Read, decode, window, encode and write. `plan_floor` has parsed the headers beforehand."""
    import imagecodecs
    import numpy as np

    plans = pickle.loads(_plan_of(paths[0].parent).read_bytes())
    for path in paths:
        start, length, codec, dtype, shape, slope, intercept = plans[path.name]
        frame = memoryview(data := path.read_bytes())[start : start + length]
        if codec == "dicomrle":
            frame = imagecodecs.dicomrle_decode(frame, dtype)
        elif codec:
            frame = getattr(imagecodecs, f"{codec}_decode")(frame)
        stored = np.frombuffer(frame, dtype).reshape(shape)
        jpeg = imagecodecs.jpeg8_encode(
            _look_up(stored, slope, intercept),
            95,
            colorspace=imagecodecs.JPEG8.CS.EXT_RGBX,
            outcolorspace="YCBCR",
            subsampling="444",
            optimize=False,
        )
        (out / f"{path.name}.jpg").write_bytes(jpeg)
        (out / f"{path.name}.json").write_bytes(data[:1500])


def plan_floor(paths, out):
    import pydicom

    codecs = {
        "5": "dicomrle",
        "57": "jpeg8",
        "70": "jpeg8",
        "80": "jpegls",
        "90": "jpeg2k",
        "201": "jpeg2k",
    }
    plans = {}
    for path in paths:
        dataset = pydicom.dcmread(path)
        frame, syntax = dataset.PixelData, dataset.file_meta.TransferSyntaxUID
        codec = codecs[syntax.rpartition(".")[2]] if syntax.is_encapsulated else None
        frame = pydicom.encaps.get_frame(frame, 0) if codec else frame
        layout = "i2" if dataset.PixelRepresentation else "u2", (dataset.Rows, dataset.Columns)
        rescale = float(dataset.RescaleSlope), float(dataset.RescaleIntercept)
        plans[path.name] = path.read_bytes().rindex(frame), len(frame), codec, *layout, *rescale
    _plan_of(paths[0].parent).write_bytes(pickle.dumps(plans))


def _plan_of(folder):
    return Path(os.environ["FLOOR_PLANS"], f"{folder.stat().st_ino}.pickle")


def dicom2jpg(paths, out):
    import dicom2jpg

    for path in paths:
        _write_image(f"{out / path.name}.jpg", dicom2jpg.dicom2img(str(path)))


def dcm2niix(paths, out):
    command = [shutil.which("dcm2niix") or "dcm2niix", "-z", "i", "-1", "-b", "n", "-o", out]
    subprocess.run([*command, paths[0].parent], check=True, capture_output=True)


def simpleitk(paths, out):
    import SimpleITK

    SimpleITK.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    names = SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(paths[0].parent))
    SimpleITK.WriteImage(SimpleITK.ReadImage(names), out / "volume.nii.gz", True, 1)


def dcmread_headers(paths, out):
    import pydicom

    wanted = (
        "PatientID StudyInstanceUID SeriesInstanceUID SOPInstanceUID Modality InstanceNumber Rows "
        "Columns ImagePositionPatient ImageOrientationPatient PixelSpacing"
    )
    datasets = (pydicom.dcmread(path, stop_before_pixels=True) for path in paths)
    rows = [
        ",".join(str(dataset.get(keyword)) for keyword in wanted.split()) for dataset in datasets
    ]
    (out / "index.csv").write_text("\n".join(rows))


def _in_worker(name, paths, out):
    import rivals  # by name, so that a worker has all of this module and not one pickled function

    out.mkdir(parents=True, exist_ok=True)
    getattr(rivals, name)(paths, out)


if __name__ == "__main__":
    name, src, out = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
    folders = [(Path(folder), names) for folder, _, names in os.walk(src) if names]
    Parallel(JOBS)(
        delayed(_in_worker)(name, [folder / n for n in names], out / folder.relative_to(src))
        for folder, names in folders
    )
    # So that the workers are waited for, and their memory counts as this process's children's.
    from joblib.externals.loky import get_reusable_executor

    get_reusable_executor(reuse=True).shutdown(wait=True)
