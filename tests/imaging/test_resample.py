"""Grids and the resampler, against SimpleITK and nibabel."""

from itertools import permutations, product

import nibabel
import numpy as np
import pytest
import SimpleITK

from medprep.imaging.grid import Grid, Turn
from medprep.imaging.placement import Box, plan_placement
from medprep.imaging.resample import move_back, move_image, move_mask, resample
from medprep.records import Plane

CODES = [
    "".join(sides) for axes in permutations(["RL", "AP", "SI"]) for sides in product(*axes)
]  # all 48


def grid(shape, spacing, angles=(0, 0, 0), centre=(0, 0, 0)):
    steps = nibabel.eulerangles.euler2mat(*angles)[:, ::-1] * spacing
    origin = centre - steps @ (np.array(shape) - 1) / 2
    return Grid(shape, nibabel.affines.from_matvec(steps, origin))


def itk_image(array, on):
    image = SimpleITK.GetImageFromArray(array)
    image.SetOrigin(on.affine[:3, 3].tolist())
    image.SetSpacing(on.spacing[::-1])
    image.SetDirection((on.affine[:3, :3] / on.spacing)[:, ::-1].ravel().tolist())
    return image


@pytest.mark.parametrize(("labels", "dtype"), [(False, "f4"), (False, "f8"), (True, "f4")])
@pytest.mark.parametrize("angles", [(0, 0, 0), (0.4, 0, 0), (0, np.pi / 2, 0), (0.3, 2, -0.5)])
def test_resampling_agrees_with_itk(angles, labels, dtype):
    volume = np.random.default_rng(0).normal(0, 100, (7, 12, 10)).astype(dtype)
    source = grid(volume.shape, (2, 1, 1.5))
    target = grid((16, 17, 18), (0.9, 0.8, 0.7), angles, centre=(1.013, -2.027, 0.531))
    kind = SimpleITK.sitkNearestNeighbor if labels else SimpleITK.sitkLinear
    blank = itk_image(np.zeros(target.shape), target)
    wanted = SimpleITK.Resample(itk_image(volume, source), blank, SimpleITK.Transform(), kind, -999)
    found = resample(volume, source, target, labels=labels, fill=-999)
    assert 0.1 < (found == -999).mean() < 0.9
    assert np.allclose(found, SimpleITK.GetArrayFromImage(wanted), atol=0.01)


@pytest.mark.parametrize("dtype", ["u1", "i2", "i4", "f8"])
@pytest.mark.parametrize("channels", [(), (1,), (5,)])
def test_shrinking_averages_and_keeps_the_type_and_channels(dtype, channels):
    volume = np.random.default_rng(0).integers(0, 250, (6, 8, 12, *channels)).astype(dtype)
    found = resample(volume, grid((6, 8, 12), (1, 1, 1)), grid((2, 4, 3), (3, 2, 4)))
    assert found.dtype == dtype
    means = volume.reshape(2, 3, 4, 2, 3, 4, *channels).mean(axis=(1, 3, 5))
    assert np.allclose(found, means, atol=0.501)


def test_one_slice_is_a_target_that_averages_no_neighbours():
    volume = np.arange(5)[:, None, None] ** 2 * np.ones((5, 4, 4))
    source = grid(volume.shape, (0.25, 1, 1))
    target = Grid.of_planes([source.planes()[3]], (4, 4))
    assert np.array_equal(resample(volume, source, target)[0], volume[3])


@pytest.mark.parametrize("angles", [(0, 0, 0), (0.5, 0.7, 0.6), (2.2, -0.9, 1)])
def test_a_turn_moves_no_voxel_in_the_patient(angles):
    volume = np.arange(24).reshape(2, 3, 4)
    before = grid(volume.shape, (3, 1, 2), angles)
    for code in CODES:
        turn = Turn.towards(before.steps, code)
        after, turned = before.turned(turn), turn.apply(volume)
        assert "".join(nibabel.aff2axcodes(after.nifti_affine)) == after.orientation == code
        place_of_17 = after.to_patient(np.argwhere(turned == 17))
        assert np.allclose(place_of_17, before.to_patient(np.argwhere(volume == 17)))
        assert np.array_equal(turn.inverse.apply(turned), volume)
        assert np.array_equal(resample(volume, before, after), turned)
        assert Grid.from_nifti(turned.T.shape, after.nifti_affine).matches(after)


def test_planes_have_a_grid_only_if_parallel_and_even():
    def planes(*positions, last=(1, 0, 0, 0, 1, 0)):
        *most, final = (Plane(at, (1, 0, 0, 0, 1, 0), (1, 1)) for at in positions)
        return [*most, Plane(final.position, last, (1, 1))]

    assert Grid.of_planes(planes((0, 0, 0), (0, 0.1, 5)), (2, 2)).is_square
    assert not Grid.of_planes(planes((0, 0, 0), (0, 1, 5)), (2, 2)).is_square
    assert Grid.of_planes(planes((0, 0, 0), (0, 0, 1), (0, 0, 3)), (2, 2)) is None
    assert Grid.of_planes(planes((0, 0, 0), (0, 0, 0)), (2, 2)) is None
    assert Grid.of_planes(planes((0, 0, 0), (0, 0, 1), last=(1, 0, 0, 0, 0.8, 0.6)), (2, 2)) is None


@pytest.mark.parametrize("flips", list(product([False, True], repeat=2)))
def test_a_mirrored_placement_mirrors_images_masks_and_boxes_alike(flips):
    mask = np.zeros((20, 16), np.uint8)
    mask[5:9, 4:6] = 200
    upright = plan_placement(20, 16, crop=Box(2, 1, 18, 9), size=(32, 21))
    mirrored = upright.mirrored(*flips)
    axes = np.flatnonzero(flips).tolist()
    assert np.array_equal(move_image(mask, mirrored), np.flip(move_image(mask, upright), axes))
    moved = move_mask(mask, mirrored)
    found = np.argwhere(moved)
    assert mirrored.box(5, 4, 9, 6) == (*found.min(axis=0), *found.max(axis=0) + 1)
    assert np.array_equal(move_back(moved, mirrored, (20, 16)), mask)
