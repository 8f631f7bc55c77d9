"""What YOLO and COCO share: a picture for each image, with objects from boxes or masks."""

from collections.abc import Iterable, Iterator

from medprep import formats
from medprep.errors import InputError
from medprep.file_formats import PICTURE_FORMATS
from medprep.imaging.channels import to_picture
from medprep.recipe import Recipe
from medprep.store.writer import Writer
from medprep.training.export.exporter import Entry, Exporter


class PictureExporter(Exporter):
    best_formats = PICTURE_FORMATS
    takes = needs_one_of = ("boxes", "masks")

    def groups(self, entries: list[Entry]) -> Iterable[list[Entry]]:
        stored = self.samples.reader.format
        for entry in entries:
            entry.file = f"images/{entry.name}.{stored if stored in PICTURE_FORMATS else 'png'}"
            yield [entry]

    def write_picture(self, entry: Entry, writer: Writer) -> None:
        """Link an entry's JPEG or PNG file, or make a PNG file of an image in another format."""
        reader, (index,) = self.samples.reader, entry.samples
        if reader.format in PICTURE_FORMATS:
            writer.link(entry.file, reader.disk, self.samples.stored(index)[0].path)
            return
        image = self.samples.image(index)
        if image.dtype not in ("u1", "u2"):
            raise InputError(
                "unsupported", "its values do not fit a picture; convert with a window"
            )
        if image.ndim == 3 and image.shape[2] > 3:
            cause = f"its {image.shape[2]} channels do not fit a picture"
            raise InputError("unsupported", f"{cause}; convert with at most three")
        writer.write(entry.file, formats.encode(to_picture(image, Recipe()), "png"))

    def corners(self, index: int) -> Iterator[tuple[int, float, float, float, float]]:
        """Yield the class, left, top, right and bottom of each of a sample's boxes."""
        boxes = self.samples.boxes(index)
        for number, corners in zip(boxes.classes.tolist(), boxes.corners.tolist(), strict=True):
            left, top, right, bottom = corners
            if left >= right or top >= bottom:
                raise InputError("bad-box", "it has a point, or a box without area; give it a size")
            yield number, left, top, right, bottom
