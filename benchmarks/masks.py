"""Times RLE decoding and `medprep masks` against their targets, and prints Markdown rows.

python benchmarks/masks.py [--rows 115000] [--jobs 2]
"""

import argparse
import sys
import tempfile
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from pycocotools import mask as coco

from medprep import decode_rle, encode_rle
from medprep.formats import encode

CLASSES = ("large_bowel", "small_bowel", "stomach")
SIDE, SLICES, SHAPES = 266, 144, 64
FILLED = 0.29  # the share of UW-Madison's rows that have a mask


def blobs(size, seed):
    """Three ellipses, over about a fortieth of the image."""
    rng, (y, x) = np.random.default_rng(seed), np.ogrid[: size[0], : size[1]]
    mask = np.zeros(size, np.uint8)
    for (top, left), (tall, wide) in zip(
        rng.uniform(0.2, 0.8, (3, 2)) * size, rng.uniform(0.03, 0.08, (3, 2)) * size, strict=True
    ):
        mask |= ((y - top) / tall) ** 2 + ((x - left) / wide) ** 2 < 1
    return mask


def decode_by_indices(text, size):
    numbers, indices = list(map(int, text.split())), []
    for start, length in zip(numbers[::2], numbers[1::2], strict=True):
        indices.extend(range(start - 1, start - 1 + length))
    mask = np.zeros(size[0] * size[1], np.uint8)
    mask[indices] = 1
    return mask.reshape(size, order="F")


def best_seconds(call, *arguments):
    return min(timeit.repeat(partial(call, *arguments), number=10, repeat=7)) / 10


def report(what, ours, yardstick, ratio, target=""):
    print(f"| {what} | {ours} | {yardstick} | {ratio} | {target} |", flush=True)


def time_decoding(size):
    mask = blobs(size, 0)
    text, packed = encode_rle(mask), coco.encode(np.asfortranarray(mask))
    assert np.array_equal(decode_rle(text, size), decode_by_indices(text, size))
    ours, what = best_seconds(decode_rle, text, size), f"decode {size[0]}x{size[1]}"
    for name, seconds, target in (
        ("a list of indices", best_seconds(decode_by_indices, text, size), "20x or more"),
        ("pycocotools", best_seconds(coco.decode, packed), ""),
    ):
        yardstick = f"{name}, {seconds * 1e3:.3f} ms"
        report(what, f"{ours * 1e3:.3f} ms", yardstick, f"{seconds / ours:.1f}x as fast", target)


def make_data_set(folder, rows):
    """A table with its PNG slices beside it. Gives each mask's name and shape, -1 for none."""
    rng, image = np.random.default_rng(0), encode(np.zeros((SIDE, SIDE), np.uint16), "png")
    cells = [encode_rle(blobs((SIDE, SIDE), seed), "uwmgi") for seed in range(SHAPES)] + [""]
    masks = []
    with (folder / "train.csv").open("w") as table:
        table.write("id,class,segmentation\n")
        for number in range(rows // len(CLASSES)):
            day, stem = f"case{number // SLICES}_day0", f"slice_{number % SLICES:04}"
            scans = folder / "train" / day / "scans"
            scans.mkdir(parents=True, exist_ok=True)
            (scans / f"{stem}_{SIDE}_{SIDE}_1.50_1.50.png").write_bytes(image)
            for name in CLASSES:
                shape = int(rng.integers(SHAPES)) if rng.random() < FILLED else -1
                table.write(f"{day}_{stem},{name},{cells[shape]}\n")
                masks.append((f"{name}/{day}_{stem}.png", shape))
    return masks


def write_only(folder, masks):
    arrays = [blobs((SIDE, SIDE), seed) * 255 for seed in range(SHAPES)]
    arrays.append(np.zeros((SIDE, SIDE), np.uint8))
    for name, shape in masks:
        (folder / name).write_bytes(encode(arrays[shape], "png"))


def time_writing(folder, masks, jobs):
    for name in CLASSES:
        (folder / name).mkdir(parents=True)
    start = time.perf_counter()
    with ProcessPoolExecutor(jobs) as pool:
        list(pool.map(write_only, [folder] * jobs, [masks[n::jobs] for n in range(jobs)]))
    return time.perf_counter() - start


def time_command(*arguments):
    """Seconds, and the most megabytes that the run and its workers held together."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, "-m", "medprep", *map(str, arguments)])
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(0.05)
    assert process.returncode == 0
    return time.perf_counter() - start, peak / 1e6


def time_table(rows, jobs):
    with tempfile.TemporaryDirectory() as scratch:
        data, plain = Path(scratch, "data"), Path(scratch, "plain")
        data.mkdir()
        masks = make_data_set(data, rows)
        floor = time_writing(plain, masks, jobs)
        command = "masks", data / "train.csv", "--jobs", jobs, "--quiet"
        (seconds, peak), (again, _) = time_command(*command), time_command(*command)
        sized, _ = time_command(*command, "--source-size", SIDE, "--no-images", "-o", data / "o")
    what, yardstick = f"{len(masks):,} rows", f"only encoding and writing, {floor:.1f} s"
    report(what, f"{seconds:.1f} s", yardstick, f"{seconds / floor:.2f}x the time", "1.3x or less")
    report(f"{what}, size given", f"{sized:.1f} s", yardstick, f"{sized / floor:.2f}x the time")
    report(f"{what}, memory with workers", f"{peak:.0f} MB", "", "", "under 500 MB")
    report(f"{what}, nothing to do", f"{again:.1f} s", "the first run", f"{again / seconds:.2f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=115_000)
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    print("| What | medprep | Yardstick | Ratio | Target |\n|---|---|---|---|---|")
    for size in ((SIDE, SIDE), (1024, 1024), (3000, 3000)):
        time_decoding(size)
    time_table(options.rows, options.jobs)
