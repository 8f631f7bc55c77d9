"""Mutated input ends as a result or a named failure. MEDPREP_FUZZ_ROUNDS makes the run longer."""

import gzip
import io
import json
import os
import random
import zipfile
from contextlib import suppress

import numpy as np
from mask_support import ellipse, plain_runs

import medprep
from medprep.labels.masks.plan import LAYOUTS, label_values, plan_files
from medprep.labels.masks.recognise import Flags, choose_dialect
from medprep.labels.masks.render import Render, Style
from medprep.labels.masks.targets import aim_at_sources
from medprep.labels.readers.coco import is_json, read_coco
from medprep.labels.readers.run_table import read_rle_table
from medprep.labels.runs.dialects import DIALECTS
from medprep.tables.box_table import read_boxes

ROUNDS = int(os.environ.get("MEDPREP_FUZZ_ROUNDS", 400))
SHAPE = ellipse(9, 12, 1, 1, 7, 9)
PIECES = [
    *(bytes([byte]) for byte in b'\0\xff\n\r\t ,;"-.0[]{}_/'),
    b"9" * 25,
    b"nan",
    "²٣".encode(),
]


def mutate(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(data) + 1)
        piece = rng.choice([rng.choice(PIECES), rng.randbytes(1), b"", data[at // 2 :][:9]])
        data[at : at + rng.choice([0, 1, 1, 8])] = piece
    return bytes(data)


def seeds():
    runs = plain_runs(SHAPE)
    text = f"id,class,rle,height,width\na,x,{runs},9,12\na,y,,9,12\nb,x,1 4,9,12\n"
    segmentation = {"size": [9, 12], "counts": medprep.encode_rle(SHAPE, "coco")}
    annotations = [{"image_id": 1, "category_id": 2, "segmentation": segmentation}]
    coco = {"images": [{"id": 1, "height": 9, "width": 12}], "annotations": annotations}
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("t.csv"), text, zipfile.ZIP_DEFLATED)
    texts = [text, json.dumps(coco), f"a.jpg_1;{runs}\r\nb.jpg_2;-1\r\n", "id,x,y,w,h\na,1,2,3,4\n"]
    wrapped = [text.encode("utf-16"), gzip.compress(text.encode(), mtime=0), packed.getvalue()]
    return [*map(str.encode, texts), *wrapped]


def decode_table(path, layout):
    runs = read_coco(path) if is_json(path) else read_rle_table(path)
    given = None if any(image.size for image in runs.images) else SHAPE.shape
    targets = aim_at_sources(runs, False, given, None, None)
    targets = [t for t in targets if not t.size or not 10**6 < t.size[0] * t.size[1] <= 2**31]
    dialect = choose_dialect(runs, targets, Flags()).dialect
    job = Render(Style(dialect, layout, "npy", False, label_values(runs.classes)), None)
    return [f.made or job.run(f.work()) for f in plan_files(runs, targets, layout, "npy")]


def test_mutated_tables(tmp_path, caplog):
    caplog.set_level("ERROR")
    rng, originals, decoded = random.Random(1), seeds(), 0
    for _ in range(ROUNDS):
        (tmp_path / "t").write_bytes(mutate(rng.choice(originals), rng))
        with suppress(medprep.MedprepError):
            read_boxes(tmp_path / "t")
        with suppress(medprep.MedprepError):
            results = decode_table(tmp_path / "t", rng.choice(LAYOUTS))
            assert all(made.digest or made.failure.reason for made in results)
            decoded += 1
    assert decoded > ROUNDS / 10


def test_mutated_runs_are_refused_or_mean_what_they_say():
    rng = random.Random(2)
    for _ in range(ROUNDS * 5):
        name = rng.choice(list(DIALECTS))
        text = mutate(medprep.encode_rle(SHAPE, name).encode(), rng).decode(errors="replace")
        try:
            mask = medprep.decode_rle(text, SHAPE.shape, name)
        except medprep.MedprepError:
            continue
        assert mask.shape == SHAPE.shape
        if not DIALECTS[name].relative and text.replace(" ", "").isdecimal():
            expected, numbers = np.zeros(mask.size), list(map(int, text.split()))
            for start, length in zip(numbers[::2], numbers[1::2], strict=False):
                expected[start - 1 : start - 1 + length] = 1
            assert np.array_equal(
                mask.ravel("C" if DIALECTS[name].order == "row" else "F"), expected
            )
