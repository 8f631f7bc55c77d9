"""In a worker: converts one file on its own."""

from medprep.conversion.frames import Frames
from medprep.conversion.opening import ImageFile
from medprep.conversion.request import Request, Work, corrected
from medprep.conversion.writing import SourceWriter, frame_inputs
from medprep.errors import InputError, OutputError
from medprep.imaging.render import describe_slice
from medprep.records import Slice
from medprep.runner.heartbeat import map_on_idle_cores
from medprep.store.records import Record


def convert_file(request: Request, work: Work, file: ImageFile, record: Record) -> None:
    """Write the file's frames and header where they are due, and enter them in `record`."""
    assert record.image is not None
    source, count = corrected(work.source, record), len(record.image.planes)
    writer = SourceWriter(request, source, record, vacant=work.vacant and count == 1)
    frames = Frames(file, record.image, request.recipe)

    def convert_frame(index: int) -> Slice:
        crop = work.boxes[index] if index < len(work.boxes) else None
        inputs = frame_inputs(source, crop)
        if known := writer.known_slice(index, inputs):
            return known
        rendered = frames.render(index, crop)
        writer.write_frame(index, inputs, rendered.array)
        return describe_slice(rendered, index, writer.slice_key(inputs))

    try:
        if work.loss:
            raise InputError(work.loss.reason, work.loss.message)
        slices = [convert_frame(0)]  # before any threads, so that they find the file ready
        if count > 1:
            slices += map_on_idle_cores(convert_frame, range(1, count))
        if writer.needs_header:
            writer.write_header(file)
    except Exception as error:
        if not isinstance(error, OutputError):
            writer.discard(unrecorded=work.loss is not None)
        raise
    writer.conclude(slices)
    record.made = request.made(work.boxes)
