"""DICOM to 1 mm RAS NIfTI, beside a SimpleITK script on as many joblib workers."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import JOBS, MEDPREP, print_heading, print_rows, race

HERE = Path(__file__).resolve().parent
FLAGS = "convert -f nifti -w none --spacing 1,1,1 --orient RAS --no-headers"
SCANS = {"head CT": (0.8, 0.45), "body CT": (1.25, 0.75)}  # millimetres: slice gap, pixel


def simpleitk_series(folder: Path, out: Path) -> None:
    """Read once, and turn and resample in one step, with the fastest compression."""
    import SimpleITK as sitk  # noqa: N813

    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)  # the workers use the cores
    reader = sitk.ImageSeriesReader()
    reader.SetFileNames(reader.GetGDCMSeriesFileNames(str(folder)))
    reader.SetOutputPixelType(sitk.sitkInt16)
    image = reader.Execute()
    columns, rows, slices = image.GetSize()
    ends = [(0, 0, 0), (columns - 1, rows - 1, slices - 1)]
    first, last = (image.TransformIndexToPhysicalPoint(end) for end in ends)
    resampled = sitk.Resample(
        image,
        size=[int(abs(b - a)) + 1 for a, b in zip(first, last, strict=True)],
        interpolator=sitk.sitkLinear,
        outputOrigin=[max(first[0], last[0]), max(first[1], last[1]), min(first[2], last[2])],
        outputSpacing=[1, 1, 1],
        outputDirection=[-1, 0, 0, 0, -1, 0, 0, 0, 1],
        defaultPixelValue=-1000,
    )
    sitk.WriteImage(resampled, out / f"{folder.name}.nii.gz", True, compressionLevel=1)


def simpleitk(src: Path, out: Path) -> None:
    from joblib import Parallel, delayed

    Parallel(JOBS)(delayed(simpleitk_series)(folder, out) for folder in sorted(src.iterdir()))


def make_tree(src: Path, slices: int, gap: float, pixel: float) -> None:
    import pydicom

    tree = [src, "uncompressed", str(slices), "150"]
    subprocess.run([sys.executable, HERE / "trees.py", *tree], check=True)
    for path in src.rglob("*.dcm"):
        dataset = pydicom.dcmread(path)
        dataset.ImagePositionPatient[2] = round(dataset.InstanceNumber * gap, 3)
        dataset.PixelSpacing = [pixel, pixel]
        dataset.save_as(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tree", type=Path, help="axial CT alone, a folder a series")
    parser.add_argument("--slices", type=int, default=3000, help="of a generated tree")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--rival", nargs=2, type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.rival:
        simpleitk(*given.rival)
        return
    print_heading()
    for name in ["as given"] if given.tree else SCANS:
        with tempfile.TemporaryDirectory() as scratch:
            src, out = given.tree or Path(scratch, "src"), Path(scratch, "out")
            if not given.tree:
                make_tree(src, given.slices, *SCANS[name])
            commands = {
                "medprep": [*MEDPREP, *FLAGS.split(), src, "--out", out, "--jobs", JOBS],
                "SimpleITK": [sys.executable, __file__, "--rival", src, out],
            }
            files = sum(path.is_file() for path in src.rglob("*"))
            print_rows(f"1 mm RAS, {name}, {files:,} files", race(commands, out, given.rounds))


if __name__ == "__main__":
    main()
