"""For inference: the arrays that `convert` writes, without the writing."""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import lru_cache
from typing import Any

import numpy as np

from medprep.conversion.frames import Frames, encode_frame
from medprep.conversion.opening import ImageFile, open_image
from medprep.errors import InputError, UsageError
from medprep.formats import decode
from medprep.imaging.channels import from_picture
from medprep.imaging.frame import Array, Frame
from medprep.imaging.stack_render import StackRenderer
from medprep.imaging.stacks import Member, group_by, series_name, split_series
from medprep.recipe import Recipe
from medprep.recipe_files import RecipeSource, resolve_recipe
from medprep.records import Image
from medprep.sources.kinds import open_tree
from medprep.sources.readers import BytesReader, FileReader
from medprep.store.destination import Location

Input = Location | bytes | bytearray | memoryview


def load(
    path_or_bytes: Input, recipe: RecipeSource = None, *, as_stored: bool = False, **settings: Any
) -> Array:
    """One file as `convert` writes it to `npy`; a multi-frame file's frames on a first axis.

    `as_stored` passes it through the recipe's JPEG, as training saw it.

    >>> load("1.dcm", "train_images_recipe.toml", as_stored=True).shape  # doctest: +SKIP
    (512, 512, 3)
    """
    recipe = _recipe(recipe, settings)
    label = _label(path_or_bytes)
    with _naming(label), closing(_open(path_or_bytes, recipe)) as file:
        image = file.describe()
        if recipe.links_slices and not _stands_alone(recipe, image):
            raise UsageError("This recipe makes each slice from its stack: use medprep.load_stack.")
        if recipe.links_slices:
            return np.asarray(load_stack([path_or_bytes], recipe, as_stored=as_stored)[0])
        frames = Frames(file, image, recipe)
        arrays = [frames.render(index).array for index in range(len(image.planes))]
        arrays = [_through_jpeg(a, recipe, image.colour) if as_stored else a for a in arrays]
    return np.stack(arrays) if len(arrays) > 1 else np.array(arrays[0])


def load_stack(
    paths: Iterable[Input] | Location,
    recipe: RecipeSource = None,
    *,
    as_stored: bool = False,
    **settings: Any,
) -> Array:
    """The files of one stack, in any order, or their folder, as `convert` writes them to `h5`."""
    recipe = _recipe(recipe, settings)
    inputs = list(_files_in(paths) if isinstance(paths, str | os.PathLike) else paths)
    members = _one_stack(inputs, recipe)

    @lru_cache(maxsize=1)  # a multi-frame file is parsed once
    def opened(source: str) -> ImageFile:
        return _open(inputs[int(source)], recipe)

    def decode_member(place: int) -> Frame:
        source, frame, image, label = members[place]
        with _naming(label):
            if len(image.planes) > 1:
                return Frames(opened(source), image, recipe).decode(frame)
            with closing(_open(inputs[int(source)], recipe)) as file:
                return Frames(file, image, recipe).decode(frame)

    is_colour = members[0].image.colour
    renderer = StackRenderer(members, decode_member, recipe)
    arrays = (rendered.array for rendered in renderer.slices(renderer.plan.samples))
    stored = (_through_jpeg(a, recipe, is_colour) if as_stored else a for a in arrays)
    return np.ascontiguousarray(renderer.gather(stored))


def _recipe(source: RecipeSource, settings: dict[str, Any]) -> Recipe:
    recipe = resolve_recipe(source, settings)
    if recipe.box_table:
        raise UsageError(
            "A box table belongs to a run of `convert`; crop the loaded array instead."
        )
    return recipe


def _stands_alone(recipe: Recipe, image: Image) -> bool:
    """A radiograph is a stack of one, so a recipe that only measures the stack needs no more."""
    only_measures = not (recipe.depth or recipe.slice_spacing) and recipe.neighbours == (0,)
    is_projection = image.modality in ("MG", "CR", "DX") and len(image.planes) == 1
    return only_measures and is_projection and not image.planes[0].position


def _one_stack(inputs: list[Input], recipe: Recipe) -> list[Member]:
    members = []
    for number, one in enumerate(inputs):
        try:
            with _naming(_label(one)), closing(_open(one, recipe)) as file:
                image = file.describe()
        except InputError as error:
            if error.reason not in ("not-dicom", "not-image", "no-pixels"):
                raise
        else:
            members += [
                Member(str(number), n, image, _label(one)) for n in range(len(image.planes))
            ]
    series = group_by(members, lambda member: series_name("", member.image))
    stacks = [stack for group in series for stack in split_series("", group)]
    if len(stacks) != 1:
        sizes = ", ".join(str(len(stack.members)) for stack in stacks[:10])
        found = f"{len(stacks)} stacks (of {sizes} slices)" if stacks else "no image"
        raise UsageError(
            f"These files hold {found}; load_stack takes one. `medprep scan` lists them."
        )
    return stacks[0].members


def _files_in(folder: Location) -> list[Input]:
    if not os.path.isdir(folder):
        return [folder]
    return [os.path.join(folder, source.path) for source in open_tree(folder).walk() if source.size]


def _through_jpeg(array: Array, recipe: Recipe, is_colour: bool) -> Array:
    if "jpg" not in recipe.format:  # every other format is lossless
        return array
    recipe.check_formats()
    picture = decode(encode_frame(array, "jpg", recipe, is_colour), "jpg")
    return from_picture(picture, recipe, is_colour)


def _open(one: Input, recipe: Recipe) -> ImageFile:
    if isinstance(one, bytes | bytearray | memoryview):
        return open_image(BytesReader(bytes(one)), recipe)
    return open_image(FileReader(open(one, "rb", buffering=0)), recipe)


def _label(one: Input) -> str:
    return "the given bytes" if isinstance(one, bytes | bytearray | memoryview) else os.fspath(one)


@contextmanager
def _naming(label: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(error.reason, f"{label}: {error.message}") from None
    except OSError as error:
        raise InputError("unreadable", f"{label}: {error.strerror}") from error
