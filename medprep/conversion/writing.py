"""In a worker: one source's files, each written only if what it is made from has changed."""

from collections.abc import Iterable

from medprep.conversion.frames import encode_frame
from medprep.conversion.opening import ImageFile
from medprep.conversion.request import Request, output_name
from medprep.imaging.frame import Array
from medprep.imaging.placement import Box
from medprep.records import Output, Record, Slice, encode
from medprep.sources.tree import Source
from medprep.store.destination import digest


def frame_inputs(source: Source, crop: Box | None) -> str:
    """What a frame is made from, where no other slice has a part in it."""
    return f"{source.stamp}{crop or ''}"


class SourceWriter:
    def __init__(self, request: Request, source: Source, record: Record) -> None:
        assert record.image is not None
        self._request, self._source, self._record = request, source, record
        self._frames, self._is_colour = len(record.image.planes), record.image.colour
        self._outputs = {output.name: output for output in record.outputs}
        self._slices = {(one.frame, one.key): one for one in record.slices}

    def known_slice(self, frame: int, inputs: str) -> Slice | None:
        """The frame's row from before, if that and all of the frame's files still hold."""
        known = self._slices.get((frame, self.slice_key(inputs)))
        formats = self._request.recipe.frame_formats
        return known if known and all(self._holds(f, frame, inputs) for f in formats) else None

    def slice_key(self, inputs: str) -> str:
        return self._request.key("npy", inputs)

    def remember(self, one: Slice) -> None:
        self._slices[one.frame, one.key] = one

    def write_frame(self, frame: int, inputs: str, array: Array) -> None:
        recipe = self._request.recipe
        for format in recipe.frame_formats:
            if not self._holds(format, frame, inputs):
                data = encode_frame(array, format, recipe, self._is_colour)
                self._write(format, frame, inputs, data)

    @property
    def needs_header(self) -> bool:
        return self._request.recipe.headers and not self._holds("json", 0, self._source.stamp)

    def write_header(self, file: ImageFile) -> None:
        header, notes = file.header(self._request.policy)
        self._write("json", 0, self._source.stamp, encode(header) + b"\n", notes)

    def conclude(self, slices: list[Slice]) -> None:
        """Record these slices. Other outputs in the formats asked for are given up."""
        record, recipe = self._record, self._request.recipe
        names = [self._name(f, one.frame) for one in slices for f in recipe.frame_formats]
        names += [self._name("json", 0)] if recipe.headers and slices else []
        others = [o for o in self._outputs.values() if o.format not in recipe.outputs]
        record.slices = slices
        record.outputs = [self._outputs[name] for name in dict.fromkeys(names)] + others
        if self._source.crowded and self._frames > 1 and "renamed" not in record.notes:
            record.notes += ("renamed",)

    def discard(self, unrecorded: bool = False) -> None:
        """Remove what was written for a source that then failed, and what a dead worker wrote."""
        destination, formats = self._request.destination, self._request.recipe.outputs
        destination.disk.flush()
        names = {name for name, output in self._outputs.items() if output.format in formats}
        if unrecorded:
            frames = range(self._frames)
            names |= {self._name(f, n) for f in self._request.recipe.frame_formats for n in frames}
        for name in names:
            destination.disk.remove(destination.path(name))

    def _name(self, format: str, frame: int) -> str:
        return output_name(self._source, format, frame, self._frames)

    def _holds(self, format: str, frame: int, inputs: str) -> bool:
        known = self._outputs.get(self._name(format, frame))
        return known is not None and known.key == self._request.key(format, inputs)

    def _write(
        self, format: str, frame: int, inputs: str, data: bytes, notes: Iterable[str] = ()
    ) -> None:
        name, destination = self._name(format, frame), self._request.destination
        destination.disk.write_soon(destination.path(name), data)
        key = self._request.key(format, inputs)
        self._outputs[name] = Output(
            name, format, frame, key, len(data), digest(data), tuple(sorted(notes))
        )
