"""Times `medprep masks` on one RTSTRUCT against rt-utils and plastimatch, and prints Markdown rows.

python benchmarks/contours.py [--slices 150] [--structures 20] [--rounds 3]

Every tool writes a gzipped NIfTI file for each structure. `convert` is timed apart, since a user
has run it anyway, and together with `masks`, since the others read the images' headers themselves.
rt-utils is run by $RT_UTILS_PYTHON, or by this interpreter.
"""

import argparse
import os
import shlex
import sys
import tempfile
from pathlib import Path

import numpy as np
from pydicom import uid
from timing import JOBS, MEDPREP, measure, print_heading, print_rows, race

sys.path.insert(0, str(Path(__file__).parents[1] / "sample_data"))
from generate import ct_dataset
from label_files import structure_set

SIDE, POINTS = 512, 100

RT_UTILS = """
import sys, nibabel, numpy, rt_utils
structures = rt_utils.RTStructBuilder.create_from(sys.argv[1], sys.argv[2])
for name in structures.get_roi_names():
    mask = structures.get_roi_mask_by_name(name).view(numpy.uint8).transpose(1, 0, 2)
    nibabel.save(nibabel.Nifti1Image(mask, numpy.eye(4)), f"{sys.argv[3]}/{name}.nii.gz")
"""


def make_export(folder, slices, structures, reach, syntax=uid.ExplicitVRLittleEndian):
    """Write a blank CT series, and structures that each lie on the share `reach` of its slices."""
    (folder / "images").mkdir(parents=True)
    rng, air, images = np.random.default_rng(0), np.full((SIDE, SIDE), -1000, np.int16), []
    for number in range(slices):
        image = ct_dataset(1, number + 1, 2 * number, air, syntax)
        image.save_as(folder / f"images/{number}.dcm", enforce_file_format=True)
        del image.PixelData
        images.append(image)
    turns, outlines = np.linspace(0, 2 * np.pi, POINTS, endpoint=False), {}
    for number in range(structures):
        centre, radius = rng.uniform(120, SIDE - 120, 2), rng.uniform(15, 100)
        count = round(slices * reach)
        first = rng.integers(slices - count + 1)
        outlines[f"organ{number}"] = [
            (place, centre + radius * _wobbly_circle(turns, place))
            for place in range(first, first + count)
        ]
    structure_set(images, outlines).save_as(folder / "rs.dcm", enforce_file_format=True)


def _wobbly_circle(turns, phase):
    return np.transpose([np.sin(turns), np.cos(turns)] * (1 + 0.1 * np.sin(5 * turns + phase / 9)))


def main(slices, structures, rounds):
    with tempfile.TemporaryDirectory() as scratch:
        images, labels, done, out = (Path(scratch, n) for n in ("images", "rs.dcm", "done", "out"))
        make_export(Path(scratch), slices, structures, reach=0.4)

        def convert(into):
            return [
                *MEDPREP,
                "convert",
                images,
                "-f",
                "nifti",
                "-w",
                "none",
                "-j",
                JOBS,
                "-o",
                into,
            ]

        def masks(beside):
            manifest = beside / "manifest.csv"
            return [
                *MEDPREP,
                "masks",
                labels,
                "--images",
                manifest,
                "-f",
                "nifti",
                "-j",
                JOBS,
                "-o",
                out,
            ]

        measure(convert(done))
        both = " && ".join(shlex.join(map(str, step)) for step in (convert(out), masks(out)))
        python = os.environ.get("RT_UTILS_PYTHON", sys.executable)
        commands = {
            "medprep masks": masks(done),
            "medprep convert, then masks": ["sh", "-c", both],
            "rt-utils": [python, "-c", RT_UTILS, images, labels, out],
            "plastimatch": [
                *("plastimatch", "convert", "--input", labels, "--referenced-ct", images),
                *("--output-prefix", out, "--prefix-format", "nii.gz", "--xor-contours"),
            ],
        }
        print_heading()
        print_rows(f"{structures} structures on {slices} slices", race(commands, out, rounds))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slices", type=int, default=150)
    parser.add_argument("--structures", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=3)
    main(**vars(parser.parse_args()))
