"""What the data set is: counts, scanners, distributions, normalisation and how it was made."""

import platform
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from importlib import metadata

import numpy as np

from medprep.recipe_files import all_settings, recipe_toml
from medprep.review.pictures import channel_names, varied
from medprep.review.report.inventory import Inventory, Kind
from medprep.review.report.page import Card, Table
from medprep.review.report.plots import Plot, bar_chart, histogram
from medprep.review.report.thumbnails import gallery
from medprep.tables.matching import Image
from medprep.version import __version__

_THUMBNAILS, _MOST_PLOTS = 21, 3
_GROUPS = {"Patients": "PatientID", "Studies": "StudyInstanceUID", "Stacks": "stack"}
_LIBRARIES = ("numpy", "pydicom", "imagecodecs", "opencv-python-headless", "h5py")


def count_things(inventory: Inventory) -> dict[str, int]:
    counts = {name: _distinct(inventory.images, column) for name, column in _GROUPS.items()}
    counts["Images"] = len(inventory.images)
    for status in ("skipped", "failed"):
        rows = [row for row in inventory.others if row["status"] == status]
        counts[f"Files {status}"] = _distinct(rows, "source")
    return counts


def describe_images(inventory: Inventory) -> Iterator[Card | list[Plot]]:
    images = inventory.images
    places = varied(images, range(len(images)), _THUMBNAILS)
    stretched = "Each is stretched for this page." if inventory.recipe.keeps_values else ""
    yield Card(
        "A spread of the images",
        stretched or "Each in its narrowest window. `medprep preview` shows all of its channels.",
        gallery=gallery(inventory, places),
    )
    yield list(_plots(inventory))
    yield _scanners(inventory)


def describe_normalisation(inventory: Inventory) -> Iterator[Card]:
    recipe = inventory.recipe
    full = 1 if recipe.keeps_values else (1 << recipe.bits) - 1
    by_channels = defaultdict(list)
    for kind in inventory.kinds:
        by_channels[kind.means.shape[1]].append(kind)
    rows = []
    for channels, kinds in by_channels.items():
        groups = [(_modality(kind.modality), [kind]) for kind in kinds]
        if len(kinds) > 1:
            groups.insert(0, (f"All with {channels} channel{'s' * (channels > 1)}", kinds))
        for name, group in groups:
            is_mixed = len({kind.is_colour for kind in group}) > 1
            windows = channel_names(recipe, channels, group[0].is_colour)
            count = f"{sum(len(kind.places) for kind in group):,}"
            for n, (mean, deviation) in enumerate(_pooled(inventory.images, group)):
                channel = f"channel {n}" if is_mixed else windows[n]
                rows.append([name, channel, count, f"{mean / full:.4f}", f"{deviation / full:.4f}"])
    extent = "every image" if not inventory.among else f"{len(inventory.greys):,} of the images"
    scale = "modality values" if recipe.keeps_values else f"values divided by {full:,}"
    yield Card(
        "Mean and standard deviation by channel",
        f"Sampled: a sparse grid of pixels in {extent}. The figures are of {scale}. "
        "Channels are in the order that `medprep.Dataset` gives them.",
        Table.of(["Images", "Channel", "Count", "Mean", "Standard deviation"], rows),
    )


def describe_making(inventory: Inventory) -> Iterator[Card]:
    yield Card(
        "Recipe",
        "Saved beside the manifest. `--recipe` takes it, to make the same images again.",
        listing=recipe_toml(all_settings(inventory.recipe)),
    )
    versions = [["medprep", __version__], ["Python", platform.python_version()]]
    versions += [[each.name, each.version] for name in _LIBRARIES for each in _installed(name)]
    yield Card("Versions", "Of what wrote this page.", listing=", ".join(map(" ".join, versions)))


def _plots(inventory: Inventory) -> Iterator[Plot]:
    images = inventory.images
    yield bar_chart("Modality", Counter(_modality(image["Modality"]) for image in images), "image")
    sizes = Counter(f"{image['Rows']} x {image['Columns']}" for image in images)
    yield bar_chart("Source size, rows x columns", sizes, "image")
    spacings = inventory.source_spacings[:, 1].round(3)
    yield histogram("Source pixel spacing, mm", spacings, "image")
    for column, title, noun in (
        ("stack", "Slices in a stack", "stack"),
        ("PatientID", "Images of a patient", "patient"),
    ):
        counts = Counter(image[column] for image in images if image[column])
        yield histogram(title, np.array(list(counts.values())), noun)
    for kind in inventory.kinds[:_MOST_PLOTS]:
        if len(kind.places) > 10 or kind is inventory.kinds[0]:
            title = f"Mean value of an image, {_modality(kind.modality)}"
            yield histogram(title, kind.means.mean(axis=1), "image")


def _scanners(inventory: Inventory) -> Card:
    groups = defaultdict(list)
    for place, image in enumerate(inventory.images):
        groups[image["Modality"], *inventory.scanners.get(place, ("", ""))].append(image)
    rows = [
        [name or "unknown" for name in names]
        + [f"{_distinct(images, column):,}" for column in _GROUPS.values()]
        + [f"{len(images):,}"]
        for names, images in sorted(groups.items(), key=lambda group: -len(group[1]))
    ]
    columns = ["Modality", "Manufacturer", "Model", *_GROUPS, "Images"]
    return Card("Scanners", "", Table.of(columns, rows))


def _pooled(images: Sequence[Image], kinds: Sequence[Kind]) -> list[tuple[float, float]]:
    """The mean and deviation of each channel over all pixels, so a larger image counts more."""
    theirs = [images[place] for kind in kinds for place in kind.places]
    weights = [int(image["height"]) * int(image["width"]) for image in theirs]
    means = np.concatenate([kind.means for kind in kinds])
    deviations = np.concatenate([kind.deviations for kind in kinds])
    mean = np.average(means, axis=0, weights=weights)
    variance = np.average(deviations**2 + (means - mean) ** 2, axis=0, weights=weights)
    return list(zip(mean, np.sqrt(variance), strict=True))


def _installed(name: str) -> list[metadata.Distribution]:
    """None, if another build stands in for it, as `opencv-python` can."""
    return list(metadata.distributions(name=name))[:1]


def _distinct(rows: Sequence[Image], column: str) -> int:
    return len({row[column] for row in rows} - {""})


def _modality(name: str) -> str:
    return name or "unknown"
