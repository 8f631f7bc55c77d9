"""`convert` and `scan` beside other tools, on generated trees or on `--tree`, a folder of CT."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import JOBS, MEDPREP, print_heading, print_rows, race

HERE = Path(__file__).resolve().parent
SLICES = {
    "uncompressed": 3000,
    "deflated": 1500,
    "RLE": 2000,
    "lossless JPEG": 1500,
    "JPEG-LS": 1000,
    "JPEG 2000": 400,
    "HTJ2K": 1000,
}
IMAGES = {
    "floor": "floor",
    "dicomsdl": "dicomsdl_jpg",
    "pydicom": "pydicom_jpg",
    "dicom2jpg": "dicom2jpg",
}
ON_CT = {  # medprep's flags, and the rivals
    "PNG": ("convert -f png", {"dicomsdl": "dicomsdl_png", "pydicom": "pydicom_png"}),
    "2.5D": (
        "convert -w brain --neighbours=-1,0,1 --no-headers",
        {"pydicom": "pydicom_neighbours"},
    ),
    "HDF5, HU": ("convert -f h5 -w none --no-headers", {"h5py gzip": "h5py_gzip"}),
    "HDF5, three windows": ("convert -f h5 --no-headers", {"h5py gzip": "h5py_gzip_windowed"}),
    "NIfTI": (
        "convert -f nifti -w none --no-headers",
        {"dcm2niix": "dcm2niix", "SimpleITK": "simpleitk"},
    ),
    "scan": ("scan", {"dcmread": "dcmread_headers"}),
}
COUNTS = {"HDF5, HU": 3000, "scan": 10_000}  # enough that start-up does not decide
RESIZED = {"dicomsdl": "dicomsdl_resized", "pydicom": "pydicom_resized"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tree", type=Path, help="CT files alone, a folder a series")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", help="the cases whose name has this in it")
    given = parser.parse_args()
    print_heading()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["FLOOR_PLANS"], os.environ["PYTHONPATH"] = scratch, str(HERE)
        src, out = given.tree or Path(scratch, "src"), Path(scratch, "out")
        made = None

        def case(name: str, flags: str, rivals: dict[str, str], *tree: object) -> None:
            nonlocal made
            if given.only not in name:
                return
            if not given.tree and made != tree:
                shutil.rmtree(src, ignore_errors=True)
                subprocess.run(
                    [sys.executable, HERE / "trees.py", src, *map(str, made := tree)], check=True
                )
            rival = [sys.executable, HERE / "rivals.py"]
            if "floor" in rivals:
                subprocess.run([*rival, "plan_floor", src, out], capture_output=True)
            commands = {"medprep": [*MEDPREP, *flags.split(), src, "--out", out, "--jobs", JOBS]}
            commands |= {label: [*rival, function, src, out] for label, function in rivals.items()}
            files = sum(len(names) for *_, names in os.walk(src))
            print_rows(f"{name}, {files:,} files", race(commands, out, given.rounds))

        for syntax, count in ({"as given": 0} if given.tree else SLICES).items():
            # The floor reads pixels at a known offset, and a deflated file has none.
            rivals = {k: v for k, v in IMAGES.items() if (k, syntax) != ("floor", "deflated")}
            case(f"CT {syntax}", "convert", rivals, syntax, count)
        for name, (flags, rivals) in ON_CT.items():
            case(name, flags, rivals, "uncompressed", COUNTS.get(name, 1500))
        if not given.tree:
            case(
                "3000 x 4000 to 768 x 1024", "convert --size 768x1024", RESIZED, "radiographs", 100
            )


if __name__ == "__main__":
    main()
