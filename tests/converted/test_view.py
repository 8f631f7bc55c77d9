"""The one view of a conversion's output, and the marks of what its images were made from."""

import os

import numpy as np
import pytest
from dicoms import anatomy, save, save_series, slice_at

import medprep
from medprep.converted import Converted


def opened(folder, **settings):
    medprep.convert(
        folder / "src", out=folder / "o", **{"window": "none", "format": "h5"} | settings
    )
    return Converted(folder / "o/manifest.csv")


def marks(folder, **settings):
    converted = opened(folder, **settings)
    return [converted.mark(image) for image in converted.images]


@pytest.mark.parametrize("settings", [{}, {"depth": 7}, {"orient": "PIL"}], ids=str)
def test_every_slice_has_a_row_and_its_pixels(tmp_path, settings):
    save_series(tmp_path / "src")
    converted = opened(tmp_path, **settings)
    volume = medprep.load_stack(tmp_path / "src", converted.recipe)
    [stack] = converted.stacks
    slices = converted.slices_of(stack)
    assert list(slices) == list(range(len(volume)))
    assert converted.geometry(stack).shape == volume.shape
    assert np.array_equal(converted.read_stack(stack), volume)
    assert np.array_equal(converted.read(slices[2]), volume[2])


def test_a_mark_changes_with_the_source_and_with_the_geometry_and_nothing_else(tmp_path):
    save_series(tmp_path / "src")
    first = marks(tmp_path)
    assert len({mark.source for mark in first}) == 4
    os.utime(tmp_path / "src/1.dcm", (1, 1))
    assert marks(tmp_path, window="bone", format="png") == first

    for was, now in zip(first, marks(tmp_path, size=16), strict=True):
        assert was.source == now.source
        assert was.geometry != now.geometry

    save(tmp_path / "src/1.dcm", slice_at(2, 1, pixels=anatomy(seed=99)))
    replaced = marks(tmp_path)
    assert [was != now for was, now in zip(first, replaced, strict=True)] == [0, 1, 0, 0]
    assert replaced[1].geometry == first[1].geometry


def test_each_slice_of_a_resliced_stack_is_made_from_all_of_its_frames(tmp_path):
    save_series(tmp_path / "src")
    [before] = set(marks(tmp_path, orient="PIL"))
    save(tmp_path / "src/3.dcm", slice_at(6, 3, pixels=anatomy(seed=99)))
    [after] = set(marks(tmp_path, orient="PIL"))
    assert before.source != after.source
