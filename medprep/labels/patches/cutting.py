"""The worker's part: cutting the patches of one stack."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from medprep import formats
from medprep.converted import PixelReader, StoredFrame
from medprep.errors import InputError, MedprepError
from medprep.file_formats import FORMATS
from medprep.imaging.channels import join_channels
from medprep.imaging.frame import Array
from medprep.imaging.placement import Box, Placement
from medprep.imaging.resample import move_image
from medprep.imaging.values import AIR
from medprep.runner import heartbeat
from medprep.store.records import Failure
from medprep.store.tasks import Maker
from medprep.store.writer import Writer


class Patch(NamedTuple):
    name: str  # of its file, after the prefix
    frames: tuple[StoredFrame, ...]  # one for each neighbour
    placement: Placement  # from the converted image to the patch
    is_hu: bool  # then its margin is air


@dataclass
class PatchCutter(Maker[Sequence[Patch], dict[str, Failure]]):
    reader: PixelReader
    format: str

    result_type = dict[str, Failure]

    def make(self, item: Sequence[Patch], writer: Writer) -> dict[str, Failure]:
        """Write the patches of one stack, and return the failures by name."""
        failures = {}
        for patch, images in self._with_images(item):
            heartbeat.beat()
            try:
                writer.write(patch.name, self._encode(_cut(images, patch)))
            except InputError as error:
                failures[patch.name] = Failure(error.reason, error.message)
        return failures

    def _with_images(self, patches: Sequence[Patch]) -> Iterator[tuple[Patch, list[Array]]]:
        """Yield each patch with its images, which are decoded once and held only while needed."""
        patches = sorted(patches, key=lambda patch: patch.frames[0].slice)
        last_use = {frame: patch for patch in patches for frame in patch.frames}
        held: dict[StoredFrame, Array] = {}
        try:
            if self.reader.format == "nifti":  # a slice cannot be reached without those before it
                held = dict(zip(last_use, self.reader.stack(list(last_use)), strict=True))
            for patch in patches:
                for frame in set(patch.frames) - held.keys():
                    held[frame] = self.reader.frame(frame)
                yield patch, [held[frame] for frame in patch.frames]
                for frame in set(patch.frames):
                    if last_use[frame] is patch:
                        del held[frame]
        except MedprepError as error:
            raise InputError("unreadable", str(error)) from error

    def _encode(self, patch: Array) -> bytes:
        if bits := FORMATS[self.format].picture_bits:
            channels = patch.shape[2] if patch.ndim == 3 else 1
            if channels not in (1, 3) or patch.dtype.kind != "u" or 8 * patch.itemsize > bits:
                what = f"{channels} channels of {patch.dtype}" if channels > 1 else patch.dtype
                raise InputError("unsupported", f"{self.format} cannot hold {what}; give -f npy")
        return formats.encode(patch, self.format)


def _cut(images: Sequence[Array], patch: Patch) -> Array:
    if len({image.shape for image in images}) > 1:
        raise InputError("wrong-size", "its neighbours differ in shape; convert with --size")
    first, (height, width) = images[0], patch.placement[:2]
    fill = AIR if patch.is_hu and first.dtype.kind != "u" else 0
    # Only the part under the patch is resampled, with a rim for the interpolation.
    back = patch.placement.inverse(*first.shape[:2])
    top, left, bottom, right = map(round, back.box(-1, -1, height + 1, width + 1))
    part = Box(
        max(top - 2, 0),
        max(left - 2, 0),
        min(bottom + 2, len(first)),
        min(right + 2, first.shape[1]),
    )
    placement = patch.placement._replace(crop=part)
    return join_channels([np.ascontiguousarray(move_image(one, placement, fill)) for one in images])
