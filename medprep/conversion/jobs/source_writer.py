"""In a worker: one source's files, each written only if what it is made from has changed."""

from typing import NamedTuple

from medprep.conversion.jobs.frames import encode_frame
from medprep.conversion.request import Request, output_name
from medprep.imaging.frame import Array
from medprep.imaging.placement import Box
from medprep.inputs.image_file import ImageFile
from medprep.records import Slice
from medprep.sources.tree import Source
from medprep.store.records import Record, encode


def frame_inputs(source: Source, crop: Box | None) -> str:
    """Return what a frame is made from, where no other slice has a part in it."""
    return f"{source.stamp}{crop or ''}"


class EncodedHeader(NamedTuple):
    """A header's file, and the notes on its values."""

    data: bytes
    notes: tuple[str, ...]


class SourceWriter:
    """Writes a source's frames and header through the ledger's guard, and completes its record."""

    def __init__(
        self, request: Request, source: Source, record: Record, vacant: bool = False
    ) -> None:
        assert record.image is not None
        self._request, self._source, self._record = request, source, record
        self._frames, self._is_colour = len(record.image.planes), record.image.colour
        self._files = request.writer(record.outputs, vacant)
        self._slices = {(one.frame, one.made_from): one for one in record.slices}

    def known_slice(self, frame: int, inputs: str) -> Slice | None:
        """Return the frame's row from before, if that and all of the frame's files still hold."""
        known = self._slices.get((frame, self.slice_made_from(inputs)))
        formats = self._request.recipe.frame_formats
        return known if known and all(self._holds(f, frame, inputs) for f in formats) else None

    def slice_made_from(self, inputs: str) -> str:
        """Return the digest of all that a frame's row is made from."""
        return self._request.made_from("npy", inputs)

    def remember(self, one: Slice) -> None:
        """Make a new row known to `known_slice`."""
        self._slices[one.frame, one.made_from] = one

    def encode_frame(self, frame: int, inputs: str, array: Array) -> dict[str, bytes]:
        """Return a frame's file in each format in which it is due."""
        recipe = self._request.recipe
        due = (f for f in recipe.frame_formats if not self._holds(f, frame, inputs))
        return {format: encode_frame(array, format, recipe, self._is_colour) for format in due}

    def write_frame(self, frame: int, inputs: str, content: Array | dict[str, bytes]) -> None:
        """Write a frame in each format in which it is due. It may be encoded already."""
        self._record.versions = self._request.versions
        files = content if isinstance(content, dict) else self.encode_frame(frame, inputs, content)
        for format, data in files.items():
            made_from = self._request.made_from(format, inputs)
            self._files.write(self._name(format, frame), data, made_from, format, frame)

    @property
    def needs_header(self) -> bool:
        """Whether its JSON is due."""
        return self._request.recipe.headers and not self._holds("json", 0, self._source.stamp)

    def encode_header(self, file: ImageFile) -> EncodedHeader:
        """Return its JSON."""
        header, notes = file.header(self._request.policy)
        return EncodedHeader(encode(header) + b"\n", tuple(sorted(notes)))

    def write_header(self, header: EncodedHeader) -> None:
        """Write its JSON."""
        name, made_from = self._name("json", 0), self._request.made_from("json", self._source.stamp)
        self._files.write(name, header.data, made_from, "json", notes=header.notes)

    def conclude(self, slices: list[Slice]) -> None:
        """Record these slices. The parent removes the files of any that the source had besides."""
        record, recipe, outputs = self._record, self._request.recipe, self._files.outputs
        record.slices = slices
        if not slices:
            return
        names = [self._name(f, one.frame) for one in slices for f in recipe.frame_formats]
        names += [self._name("json", 0)] if recipe.headers else []
        for name in self._files.written.difference(names):  # by an attempt that was given up
            self._files.remove(name)
        others = [output for output in outputs.values() if output.format not in recipe.outputs]
        record.outputs = [outputs[name] for name in dict.fromkeys(names)] + others
        if self._source.crowded and self._frames > 1 and "renamed" not in record.notes:
            record.notes += ("renamed",)

    def discard(self, unrecorded: bool = False) -> None:
        """Remove what was just written. `unrecorded`: also what a dead worker wrote."""
        files, formats = self._files, self._request.recipe.frame_formats
        names = set(files.written)
        if unrecorded:
            frames = (self._name(f, n) for f in formats for n in range(self._frames))
            names.update(filter(files.adopt, (*frames, self._name("json", 0))))
        for name in names:
            files.remove(name)
        self._record.outputs = list(files.outputs.values())

    def _name(self, format: str, frame: int) -> str:
        return output_name(self._source, format, frame, self._frames)

    def _holds(self, format: str, frame: int, inputs: str) -> bool:
        known = self._files.outputs.get(self._name(format, frame))
        return known is not None and known.made_from == self._request.made_from(format, inputs)
