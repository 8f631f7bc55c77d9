"""Looks up a manifest's converted rows by stack, slice or source frame, and where they lie."""

import logging
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache
from typing import TypeVar

from medprep.errors import UsageError
from medprep.imaging.stack_geometry import SourceFrame, StackGeometry
from medprep.tables import Manifest, ManifestRow
from medprep.tables.geometry import Geometries

log = logging.getLogger(__name__)

Key = TypeVar("Key")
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
        return next(reversed(self.at(stack, index)), None)

    def last(self, stack: str) -> int:
        """Return the number of a stack's last converted slice. The manifest may lack others."""
        if is_resliced(self.images(stack)[0]):
            return len(self.geometry(stack).slices) - 1
        return max(index or 0 for index in self._by_slice[stack])

    def at(self, stack: str, index: int | None) -> list[ManifestRow]:
        """Return the rows with this `slice`. The source frames of a resliced stack have None."""
        return self._by_slice.get(stack, {}).get(index, [])

    def showing(self, source: str, frame: int) -> list[ManifestRow]:
        """Return the rows of a source frame. `--depth` and a slice spacing may give it several."""
        return self._by_frame.get((source, frame), [])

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
        return _group(self.manifest, lambda row: row.stack)

    @cached_property
    def _by_slice(self) -> dict[str, dict[int | None, list[ManifestRow]]]:
        return {stack: _group(rows, lambda row: row.slice) for stack, rows in self._images.items()}

    @cached_property
    def _by_frame(self) -> dict[FrameKey, list[ManifestRow]]:
        return _group(self.manifest, lambda row: (row.source, row.frame))


def is_resliced(image: ManifestRow) -> bool:
    """Whether `--orient` exchanged the axes of its stack, so that no slice is a source frame."""
    return "resliced" in image.notes


def _group(
    rows: Iterable[ManifestRow], key: Callable[[ManifestRow], Key]
) -> dict[Key, list[ManifestRow]]:
    groups: dict[Key, list[ManifestRow]] = {}
    for row in rows:
        if row.is_converted:
            groups.setdefault(key(row), []).append(row)
    return groups
