"""In a worker: converts one file on its own."""

from collections.abc import Generator, Iterator

from medprep.conversion.frames import Frames
from medprep.conversion.opening import ImageFile
from medprep.conversion.request import Request, Work, corrected
from medprep.conversion.writing import SourceWriter, frame_inputs
from medprep.errors import InputError, OutputError
from medprep.imaging.render import describe_slice, sample_pixels
from medprep.records import Slice
from medprep.runner.heartbeat import map_on_idle_cores
from medprep.runner.job import run_to_end
from medprep.store.records import Record

_SMALL_BYTES, _SMALL_PIXELS = 2 << 20, 1 << 19  # many such files may wait for their next step


def convert_file(request: Request, work: Work, file: ImageFile, record: Record) -> Iterator[None]:
    """Write the file's frames and header where they are due, and enter them in `record`.

    A small file pauses before and after the work on its pixels: see `Job.steps`.
    """
    assert record.image is not None
    image, source = record.image, corrected(work.source, record)
    count = len(image.planes)
    is_small = source.size <= _SMALL_BYTES and image.rows * image.columns <= _SMALL_PIXELS
    writer = SourceWriter(request, source, record, vacant=work.vacant and count == 1)
    frames = Frames(file, image, request.recipe)

    def convert_frame(index: int) -> Generator[None, None, Slice]:
        crop = work.boxes[index] if index < len(work.boxes) else None
        inputs = frame_inputs(source, crop)
        if known := writer.known_slice(index, inputs):
            return known
        file.check_pixels()
        yield
        rendered = frames.render(index, crop)
        contents = writer.encode_frame(index, inputs, rendered.array)
        rendered = rendered._replace(array=sample_pixels(rendered.array))  # to hold less
        if sum(map(len, contents.values())) <= _SMALL_BYTES:
            yield
        writer.write_frame(index, inputs, contents)
        return describe_slice(rendered, index, writer.slice_key(inputs))

    try:
        if work.loss:
            raise InputError(work.loss.reason, work.loss.message)
        if count == 1 and is_small:
            slices = [(yield from convert_frame(0))]
        else:
            slices = [run_to_end(convert_frame(0))]  # before any threads, to make the file ready
            slices += map_on_idle_cores(lambda n: run_to_end(convert_frame(n)), range(1, count))
        if writer.needs_header:
            writer.write_header(file)
    except Exception as error:
        if not isinstance(error, OutputError):
            writer.discard(unrecorded=work.loss is not None)
        raise
    writer.conclude(slices)
    record.inputs_digest = request.inputs_digest(work.boxes)
