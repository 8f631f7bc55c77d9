"""What `convert` and `load` share: a file's frames under a recipe, and arrays as file contents."""

from functools import cached_property

from medprep.conversion.opening import ImageFile
from medprep.formats.images import encode_jpeg, encode_npy, encode_png
from medprep.imaging.channels import to_picture
from medprep.imaging.frame import Array, Frame
from medprep.imaging.placement import Box
from medprep.imaging.render import Rendered, render
from medprep.imaging.values import CommonType, check_wrapping, lossless
from medprep.recipe import Recipe
from medprep.records import Image
from medprep.runner import pulse


class Frames:
    def __init__(self, file: ImageFile, image: Image, recipe: Recipe) -> None:
        self.file, self._image, self._recipe = file, image, recipe

    def decode(self, index: int) -> Frame:
        frame = self.file.frame(index)
        frame = frame._replace(notes=frame.notes | self.file.notes)
        return check_wrapping(frame, repair="wrapped-12bit" in self._recipe.repair)

    def render(self, index: int, crop: Box | None = None) -> Rendered:
        rendered = render(self.decode(index), self._image.planes[index], self._recipe, crop)
        return rendered._replace(array=self.in_file_type(rendered.array))

    def in_file_type(self, array: Array) -> Array:
        """With `--window none`, all frames of a file have one type."""
        if self._recipe.keeps_values and len(self._image.planes) > 1 and not self._image.colour:
            common = CommonType(self._value_range)
            common.include(array)  # it may hold air, or a neighbour from another file
            return array.astype(common.dtype, copy=False)
        return array

    @cached_property
    def _value_range(self) -> CommonType:
        common = CommonType()
        indices = range(len(self._image.planes))
        for values in pulse.spread(lambda index: lossless(self.decode(index)), indices):
            common.include(values)
        return common


def encode_frame(array: Array, format: str, recipe: Recipe, is_colour: bool) -> bytes:
    """The contents of a frame's file. A new format is a line here, and a name in `recipe.py`."""
    if format == "npy":
        return encode_npy(array)
    picture = to_picture(array, recipe, is_colour)
    if format == "png":
        return encode_png(picture)
    return encode_jpeg(picture, recipe.quality, recipe.subsampling)
