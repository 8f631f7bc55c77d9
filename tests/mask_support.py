"""Small tables, shapes and manifests for the tests of masks, runs and boxes."""

import cv2
import numpy as np
from support import read_rows

from medprep.converted.layout import OUTCOME_COLUMNS
from medprep.imaging.placement import CROP_COLUMNS, MAPPING_COLUMNS, plan_placement
from medprep.store.cells import write_csv
from medprep.tables.manifest import IDENTITY_COLUMNS


def ellipse(height=40, width=60, top=5, left=8, tall=21, wide=31):
    y, x = np.ogrid[:height, :width]
    return (((y - top) / tall - 0.5) ** 2 + ((x - left) / wide - 0.5) ** 2 < 0.24).astype(np.uint8)


def plain_runs(mask, order="column", base=1, relative=False):
    """An encoder that shares nothing with the product's."""
    runs, end = [], 0
    for index, pixel in enumerate(mask.ravel("F" if order == "column" else "C")):
        if pixel and runs and index == end:
            runs[-1] += 1
        elif pixel:
            runs += [index - end if relative and runs else index + base, 1]
        end = index + 1 if pixel else end
    return " ".join(map(str, runs))


def table(folder, header, *rows, name="t.csv"):
    write_csv(folder / name, header.split(","), rows)
    return folder / name


def read_png(path):
    return cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)


def write_png(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(".png", array)[1].tobytes())


def listed(folder, name="masks.csv"):
    return {(row["id"], row["class"]): row for row in read_rows(folder / name)}


def frame(source, shape=(40, 60), number=None, uid="", patient="", **geometry):
    """A manifest's row for an image that was converted with this geometry."""
    placement = plan_placement(*shape, **geometry)
    output = f"jpg/{source}{'' if number is None else f'.{number:04}'}.jpg"
    outcome = [source, number or 0, "ok", "", "", ""]
    mapping = [*placement[:6], *(placement.crop or [None] * 4)]
    return [*outcome, output, patient, "", "", uid, *shape, *mapping]


def manifest(folder, *frames):
    columns = [*OUTCOME_COLUMNS, "jpg", *IDENTITY_COLUMNS, "Rows", "Columns", "height", "width"]
    folder.mkdir(exist_ok=True)
    write_csv(folder / "manifest.csv", [*columns, *MAPPING_COLUMNS, *CROP_COLUMNS], frames)
    return folder / "manifest.csv"
