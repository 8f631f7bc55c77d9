"""Times `medprep report` on a large output: `python benchmarks/report.py [ROWS]`.

The sample data is converted once. Its rows and records are then copied under new ids, and share its
image files. Every row gets a note, so that the longest table overflows the page.
"""

import csv
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

import medprep
from medprep.converted import Converted
from medprep.converted.journal import records_in
from medprep.store.cells import write_csv
from medprep.store.destination import Destination
from medprep.store.journal import Journal
from medprep.store.records import encode

SAMPLE = Path(__file__).resolve().parent.parent / "sample_data" / "train_images"
SLICES = 40
FAILING_SHARE = COPIED_SHARE = 0.005


def enlarge(out: Path, count: int) -> None:
    destination = Destination.of_table(out / "manifest.csv")
    with (out / "manifest.csv").open(newline="", encoding="utf-8") as file:
        originals = list(csv.DictReader(file))
    records = {record.source: record for record in records_in(Journal(destination, "convert"))}
    chance, labels = random.Random(0), []

    def uid() -> str:
        return f"2.25.{chance.getrandbits(128)}"

    def rows(journal: Journal) -> Iterator[list[str]]:
        for n in range(count):
            if n % SLICES == 0:
                patient, study, series = f"P{len(labels) // 2:06}", uid(), uid()
                labels.append([patient, study, int(chance.random() < 0.1)])
            original, instance = chance.choice(originals), uid()
            row = original | {
                "source": f"{study}/{instance}.dcm",
                "notes": "tilted",
                "PatientID": patient,
                "StudyInstanceUID": study,
                "SeriesInstanceUID": series,
                "SOPInstanceUID": instance,
                "stack": f"{study}/{series}",
                "slice": str(n % SLICES),
            }
            if chance.random() < FAILING_SHARE:
                row |= {"status": "failed", "reason": "damaged", "message": "it is cut short"}
            record = records[original["source"]]
            is_copy = chance.random() < COPIED_SHARE
            slices = [s if is_copy else replace(s, pixels=f"{n:016x}") for s in record.slices]
            journal.put(row["source"], encode(replace(record, source=row["source"], slices=slices)))
            yield list(row.values())

    with Journal(destination, "convert") as journal:
        write_csv(out / "manifest.csv", list(originals[0]), rows(journal))
    write_csv(out / "train.csv", ["PatientID", "StudyInstanceUID", "label"], labels)


def add_masks(out: Path) -> None:
    """Made without the manifest, so that the report has to match every id."""
    runs = (
        [row["SOPInstanceUID"], row["Rows"], row["Columns"], "" if n % 100 else "1 50"]
        for n, row in enumerate(Converted(out / "manifest.csv"))
    )
    write_csv(out / "rle.csv", ["id", "height", "width", "rle"], runs)
    medprep.masks(out / "rle.csv", out=out, dialect="kaggle", skip_empty=True)


def main(count: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder)
        medprep.convert(SAMPLE, out=out)
        enlarge(out, count)
        medprep.folds(out / "train.csv", label="label")
        add_masks(out)
        folds, masks = ["--folds", out / "train_folds.csv"], ["--masks", out / "masks.csv"]
        command = [sys.executable, "-m", "medprep", "report", "--quiet", out / "manifest.csv"]
        for name, flags in (("alone", []), ("with --folds", folds), ("and --masks", folds + masks)):
            start = time.perf_counter()
            subprocess.run([*command, *flags], check=True)
            seconds, size = time.perf_counter() - start, (out / "report.html").stat().st_size
            print(f"{count:,} rows, {name}: {seconds:.1f} s, {size / 1e6:.1f} MB")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 200_000)
