"""A small study that the tests of `Dataset` and `export` share."""

import joblib
import numpy as np
import pytest
from dicoms import save, slice_at

import medprep


@pytest.fixture(autouse=True, scope="module")
def _in_this_process():
    with joblib.parallel_config("sequential"):
        yield


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """Eight patients of three 16x12 slices, in awkward folders. The first two have a lesion.

    It is a bright block, in rows 4 to 7 and columns 2 to 6, that is both masked and boxed.
    """
    folder = tmp_path_factory.mktemp("study")
    boxes, runs = ["path,class,x,y,width,height"], ["path,class,EncodedPixels"]
    for patient in range(8):
        name = "mass" if patient % 2 else "cyst"
        for number in range(3):
            path, pixels = f"a b.{patient}/{number}.dcm", np.full((16, 12), patient, "i2")
            pixels[4:8, 2:7] = 1000 if number < 2 else patient
            save(folder / "src" / path, slice_at(number, number, patient + 1, pixels))
            boxes.append(f"{path},{name},2,4,5,4" if number < 2 else f"{path},No finding,,,,")
            runs.append(f"{path},{name},{'37 4 53 4 69 4 85 4 101 4' * (number < 2)}")
    labels = ["PatientID,ill,grade", *(f"P{p + 1},{p % 2},{'ab'[p // 4]}" for p in range(8))]
    for name, lines in (("boxes", boxes), ("runs", runs), ("labels", labels)):
        (folder / f"{name}.csv").write_text("\n".join(lines))
    for out, settings in (
        ("png", {"window": "500:1000", "format": "png", "size": "32x24"}),
        ("raw", {"window": "none", "format": ["nifti", "h5"]}),
    ):
        medprep.convert(folder / "src", out=folder / out, jobs=1, **settings)
        manifest = folder / out / "manifest.csv"
        medprep.masks(folder / "runs.csv", images=manifest, dialect="kaggle", jobs=1)
    medprep.boxes(folder / "boxes.csv", folder / "png/manifest.csv")
    medprep.folds(folder / "labels.csv", label="ill", folds=3, holdout=0.25, out=folder / "f.csv")
    return folder
