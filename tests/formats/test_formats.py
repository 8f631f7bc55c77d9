"""One contract for every format in the table."""

import numpy as np
import pytest

from medprep import Recipe, formats
from medprep.file_formats import FORMATS, FRAME_FORMATS, STACK_FORMATS, format_of
from medprep.imaging.grid import Grid
from medprep.store.disk import Disk


@pytest.mark.parametrize("name", FORMATS)
def test_a_format_is_known_by_its_aliases_and_extension(name):
    declared = FORMATS[name]
    assert Recipe(format=[name.upper(), *declared.aliases]).format == (name,)
    assert format_of(f"a/b.dcm.{declared.extension}") == name


@pytest.mark.parametrize("channels", [(), (3,)])
@pytest.mark.parametrize("name", FRAME_FORMATS)
def test_a_frame_comes_back_and_a_cut_one_does_not(name, channels):
    image = np.indices((16, 24, *channels)).sum(axis=0).astype(np.uint8) * 5
    data = formats.encode(image, name)
    found = formats.decode(data, name)
    assert (found.shape, found.dtype) == (image.shape, image.dtype)
    assert np.allclose(found, image, atol=4 * FORMATS[name].is_lossy)
    with pytest.raises((EOFError, ValueError, RuntimeError)):
        formats.decode(data[: len(data) // 2], name)


@pytest.mark.parametrize("grid", [None, Grid((3, 4, 5), np.diag([2.0, 1, 3, 1])[[2, 1, 0, 3]])])
@pytest.mark.parametrize(("dtype", "channels"), [("u1", ()), ("i2", (2,)), ("f4", ())])
@pytest.mark.parametrize("name", STACK_FORMATS)
def test_a_volume_comes_back_whole_or_by_slice_and_its_bytes_repeat(
    tmp_path, name, dtype, channels, grid
):
    volume = np.random.default_rng(0).uniform(0, 200, (3, 4, 5, *channels)).astype(dtype)
    for file in ("a", "b"):
        formats.write_volume(name, tmp_path / file, volume, grid)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    disk = Disk(str(tmp_path))
    np.testing.assert_array_equal(formats.read_volume(disk, "a", name, ""), volume, strict=True)
    assert np.array_equal(formats.read_volume(disk, "a", name, "", 2), volume[2])
