"""`--crop TABLE`: joins a table's boxes to the frames of the sources."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from medprep.conversion.dispatch import Boxes
from medprep.conversion.request import Request
from medprep.errors import UsageError
from medprep.imaging.placement import Box, union
from medprep.records import Image
from medprep.store.destination import Location
from medprep.tables import Manifest, join
from medprep.tables.box_table import Form, read_boxes
from medprep.tables.manifest import IDENTITY_COLUMNS

log = logging.getLogger(__name__)

_COLUMNS = ("source", "frame", "status", *IDENTITY_COLUMNS, "InstanceNumber")


class CropTable:
    """A table of boxes in source pixels. Raises at once if it is anything else."""

    def __init__(self, path: str, id_columns: Sequence[str]) -> None:
        self._path, self._id_columns = path, id_columns
        self._boxes = boxes = read_boxes(path)
        if boxes.form is Form.POINT:
            raise UsageError(f"--crop {path} holds points; it needs boxes.")
        if boxes.space == "converted":
            raise UsageError(f"--crop {path} is in converted pixels; give the source's.")
        if boxes.problems and not boxes.space:
            raise UsageError(f"--crop {path}, {boxes.problems[min(boxes.problems)]}.")
        for name in id_columns:
            boxes.table.require(name, "--id-column")

    def contents(self) -> str:
        """Return a text that differs for tables that may crop differently."""
        return ascii((self._boxes.table.rows, self._id_columns))

    def boxes_of(
        self,
        request: Request,
        src: Location,
        names: Iterable[str],
        image_of: Callable[[str], Image | None],
        is_partial: bool,
    ) -> Boxes:
        """Return each frame's box, around all of its rows, for the sources that the table names.

        `is_partial`: the run has read only some headers, and the table may be about the others.
        """
        table = self._boxes.table
        cells = zip(*_frame_rows(names, image_of), strict=True)
        manifest = Manifest.of(dict(zip(_COLUMNS, map(list, cells), strict=True)), src)
        manifest.origin = request.origin(src)
        joined = join(
            table,
            manifest,
            self._id_columns,
            pseudonyms=request.pseudonyms,
            besides=self._boxes.coordinate_columns,
            required=not is_partial,
        )
        by_subject: dict[int, Box | None] = {}
        for row, corners in enumerate(self._boxes.corners):
            if corners is None:
                continue
            problem = joined.problem(row)
            if problem and problem.reason in ("ambiguous", "bad-frame"):
                raise UsageError(f"--crop {self._path}, line {table.lines[row]}: {problem}.")
            if not problem:
                left, top, right, bottom = corners
                box = Box(math.floor(top), math.floor(left), math.ceil(bottom), math.ceil(right))
                subject = int(joined.subject[row])
                by_subject[subject] = union([by_subject.get(subject), box])
        if not by_subject:
            log.warning("No box in %s is on an image of this run: none is cropped.", self._path)
        frames: defaultdict[str, dict[int, Box | None]] = defaultdict(dict)
        for subject, around in by_subject.items():
            for image in manifest.frames(joined.subjects[subject]):
                own = frames[image.source]
                own[image.frame] = union([own.get(image.frame), around])
        return {
            name: tuple(map(own.get, range(len(header.planes))))
            for name, own in frames.items()
            if (header := image_of(name))
        }


def _frame_rows(
    names: Iterable[str], image_of: Callable[[str], Image | None]
) -> Iterator[tuple[str, ...]]:
    """Yield the cells of `_COLUMNS` for each frame, and for each source that has none."""
    for name in names:
        if image := image_of(name):
            number = "" if image.number is None else str(image.number)
            header = image.patient, image.study, image.series, image.instance, number
            yield from ((name, str(frame), "ok", *header) for frame in range(len(image.planes)))
        else:
            yield name, "", "skipped", "", "", "", "", ""
