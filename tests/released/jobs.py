"""The jobs whose outputs are kept from each release. Run this file to keep the installed one's.

PYTHONPATH=tests python tests/released/jobs.py COMMIT
"""

import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from dicoms import save, save_series, slice_at
from pydicom.uid import CTImageStorage

JOBS = {
    "plain": "convert src --out plain",
    "stacks": "convert src -w brain -w bone --crop body --size 16 -f png -f h5 -f nifti -o stacks",
    "single": "convert src -w none -f npy -f h5 --h5-layout single --out single",
    "secret": "convert src --privacy pseudonymise --key-file keys/site.key --out secret",
    "masks": "masks runs.csv --images stacks/manifest.csv --dialect kaggle",
    "folds": "folds labels.csv -k 2 -l ill --out folds.csv",
    "scan": "scan src --out index",
    "half": "convert src --out half --shard 0/2",
}
LATER_JOBS = {
    "turned": "convert src -w none -f nifti --orient PIL --out turned",
    "boxes": "boxes found.csv --images stacks/manifest.csv",
    "turned-boxes": "boxes found.csv --images turned/manifest.csv",
    "patches": "patches found.csv --images stacks/manifest.csv --size 4 -f npy",
    "seg": "seg stacks/masks.csv --images stacks/manifest.csv -f nifti",
    "yolo": "export yolo stacks/manifest.csv --boxes stacks/boxes.csv --out yolo",
    "whole": "convert src --out excluded",
    "excluded": "convert src --out excluded --exclude patients.txt",
}
"""Those that release 0.1 did not have."""
MISREAD_JOBS = {
    "frames": "convert src -f png --no-headers -o frames",
    "volumes": "convert src -w brain -f nifti --no-headers -o volumes",
    "selected": "convert src --where Modality=CT --no-headers -o selected",
}
SOURCE_TIME = 1_700_000_000  # whole seconds, which survive in any archive and on any file system


def make_inputs(folder):
    for series in (1, 2):
        save_series(folder / f"src/p{series}", heights=(0, 2, 4), series=series)
    (folder / "runs.csv").write_text("path,EncodedPixels\np1/1.dcm,365 8 397 8\np2/0.dcm,\n")
    (folder / "labels.csv").write_text("PatientID,ill\nP1,1\nP2,0\n")
    (folder / "found.csv").write_text("path,x,y,width,height\np1/1.dcm,8,10,6,4\n")
    (folder / "patients.txt").write_text("P2\n")


def make_misread_inputs(folder):
    """A sound series, and one of each kind that release 0.1 got wrong."""
    save_series(folder / "src/sound", heights=(0, 2), series=1)
    for name in ("copied", "copied-again"):
        save_series(folder / "src" / name, heights=(0, 2), series=2)
    stripped = slice_at(0, 0, series=3, Modality=None, SOPClassUID=None)
    stripped.file_meta.MediaStorageSOPClassUID = CTImageStorage
    save(folder / "src/stripped/0.dcm", stripped)
    for number, (x, z) in enumerate([(0, 0), (0.002, 2)]):
        rounded = slice_at(z, number, series=4, ImagePositionPatient=[x, 0, z])
        save(folder / f"src/rounded/{number}.dcm", rounded)


def keep(archive_path, make, jobs):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        make(folder)
        for job in jobs.values():
            for path in folder.rglob("*"):
                os.utime(path, (SOURCE_TIME, SOURCE_TIME))
            subprocess.run([sys.executable, "-m", "medprep", *job.split()], cwd=folder, check=True)
        archive_path.parent.mkdir(exist_ok=True)
        with tarfile.open(archive_path, "w:gz") as archive:
            for path in sorted(folder.iterdir()):
                archive.add(path, path.name)


if __name__ == "__main__":
    here, name = Path(__file__).parent, f"{sys.argv[1]}.tar.gz"
    keep(here / name, make_inputs, JOBS | LATER_JOBS)
    keep(here / "misread" / name, make_misread_inputs, MISREAD_JOBS)
