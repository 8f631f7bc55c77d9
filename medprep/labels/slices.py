"""Looks up the slices of a manifest's stacks: their rows, and where they lie."""

import logging
from functools import cached_property, lru_cache

from medprep.errors import UsageError
from medprep.imaging.stack_geometry import SourceFrame, StackGeometry
from medprep.tables import Manifest, ManifestRow
from medprep.tables.geometry import Geometries

log = logging.getLogger(__name__)

FrameKey = tuple[str, int]
"""A source and the number of one of its frames."""


class Slices:
    """Reads the stacks' geometry only if asked, and keeps the last few: go stack by stack."""

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self._decoded = lru_cache(maxsize=4)(self._decode)

    @property
    def stacks(self) -> list[str]:
        """The names of those with a converted slice."""
        return list(self._images)

    def geometry(self, stack: str) -> StackGeometry:
        return self._decoded(stack)[0]

    def source_frames(self, stack: str) -> dict[FrameKey, SourceFrame]:
        """Return all of a stack's source frames, whether they were sampled or not."""
        return self._decoded(stack)[1]

    def images(self, stack: str) -> list[ManifestRow]:
        """Return a stack's converted rows: one a slice, or, if it is resliced, one a frame."""
        return self._images.get(stack, [])

    def image(self, stack: str, index: int | None) -> ManifestRow | None:
        """Return a slice's row. In a resliced stack, the first row stands for every slice."""
        images = self.images(stack)
        if images and is_resliced(images[0]):
            return images[0]
        return self._by_slice.get((stack, index))

    @cached_property
    def has_geometry(self) -> bool:
        """An output of an earlier medprep has none until it is converted again."""
        try:
            return bool(self._geometries)
        except UsageError as error:
            log.warning("Slices that were not sampled cannot be placed. %s", error)
            return False

    def _decode(self, stack: str) -> tuple[StackGeometry, dict[FrameKey, SourceFrame]]:
        if stack not in self._geometries:
            raise UsageError(
                f"The geometry beside {self.manifest.location} lacks its stack {stack}. "
                "Run the same `medprep convert` again."
            )
        geometry = self._geometries[stack]
        return geometry, {(frame.source, frame.frame): frame for frame in geometry.frames}

    @cached_property
    def _geometries(self) -> Geometries:
        return Geometries(self.manifest.location)

    @cached_property
    def _images(self) -> dict[str, list[ManifestRow]]:
        images: dict[str, list[ManifestRow]] = {}
        for image in self.manifest:
            if image.is_converted:
                images.setdefault(image.stack, []).append(image)
        return images

    @cached_property
    def _by_slice(self) -> dict[tuple[str, int | None], ManifestRow]:
        return {(row.stack, row.slice): row for rows in self._images.values() for row in rows}


def is_resliced(image: ManifestRow) -> bool:
    """Whether `--orient` exchanged the axes of its stack, so that no slice is a source frame."""
    return "resliced" in image.notes
