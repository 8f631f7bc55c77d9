"""The jobs whose outputs are kept from each release. Run this file to keep the installed one's.

python tests/released/jobs.py COMMIT
"""

import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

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
SOURCE_TIME = 1_700_000_000  # whole seconds, which survive in any archive and on any file system


def keep_release(commit):
    sys.path.insert(0, str(Path(__file__).parent.parent))
    from dicoms import save_series

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for series in (1, 2):
            save_series(folder / f"src/p{series}", heights=(0, 2, 4), series=series)
        for path in folder.glob("src/*/*"):
            os.utime(path, (SOURCE_TIME, SOURCE_TIME))
        (folder / "runs.csv").write_text("path,EncodedPixels\np1/1.dcm,365 8 397 8\np2/0.dcm,\n")
        (folder / "labels.csv").write_text("PatientID,ill\nP1,1\nP2,0\n")
        for job in JOBS.values():
            subprocess.run([sys.executable, "-m", "medprep", *job.split()], cwd=folder, check=True)
        with tarfile.open(Path(__file__).with_name(f"{commit}.tar.gz"), "w:gz") as archive:
            for path in sorted(folder.iterdir()):
                archive.add(path, path.name)


if __name__ == "__main__":
    keep_release(sys.argv[1])
