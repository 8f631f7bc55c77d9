"""The converted images on which masks and boxes land, and from which predictions go back."""

import logging
import re
import sys
from collections.abc import Iterable

from medprep.errors import InputError, UsageError
from medprep.privacy.pseudonyms import Pseudonyms
from medprep.store.destination import Location
from medprep.tables.manifest import IDENTITY_COLUMNS, PLACE_COLUMNS, read_manifest
from medprep.tables.matching import Image, match_ids

log = logging.getLogger(__name__)

_KEPT_COLUMNS = ("source", "frame", "Rows", "Columns", *IDENTITY_COLUMNS, *PLACE_COLUMNS)


def read_images(manifest: Location) -> list[Image]:
    """The written frames, each with `name`: its path among the images, less the format.

    A frame is here once, though `--depth` and a slice spacing may give it several rows.
    """
    images: dict[tuple[str, str], dict[str, str]] = {}
    for row in read_manifest(manifest):
        if row["status"] == "ok":
            image = {column: sys.intern(row[column]) for column in _KEPT_COLUMNS if column in row}
            if output := row.get("jpg") or row.get("png") or row.get("npy"):
                image["name"] = output.partition("/")[2].rpartition(".")[0]
            images.setdefault((image["source"], image["frame"]), image)
    if not images:
        raise UsageError(f"{manifest} lists no converted image. Run `medprep convert` first.")
    multiframe = {source for source, frame in images if frame not in ("", "0")}
    for image in images.values():
        frame = f".{int(image['frame']):04}" if image["source"] in multiframe else ""
        image.setdefault("name", image["source"] + frame)
    return list(images.values())


def source_size(image: Image) -> tuple[int, int]:
    if not (image.get("Rows", "").isdecimal() and image.get("Columns", "").isdecimal()):
        raise InputError("no-size", "the manifest lacks its Rows and Columns; convert it again")
    return int(image["Rows"]), int(image["Columns"])


class Finder:
    """Finds the converted frames for each id of a table."""

    def __init__(
        self, manifest: Location, ids: Iterable[str], pseudonyms: Pseudonyms | None = None
    ) -> None:
        self._images = read_images(manifest)
        self.matching = match_ids(ids, self._images, pseudonyms=pseudonyms)
        if not self.matching.way:
            remedy = (
                "Give the key that `convert` used, and none if it did not pseudonymise."
                if pseudonyms
                else "Check --id-column. A pseudonymised manifest needs --key-file."
            )
            example = self._images[0]["source"]
            raise UsageError(f"No id names an image of {manifest}, such as {example}. {remedy}")
        log.info("Matched ids to the images of %s by %s.", manifest, self.matching.way)

    def frames(self, table_id: str, frame: str = "") -> list[Image]:
        """All converted frames of the id's file, or the one with this number."""
        if places := self.matching.ambiguous.get(table_id):
            first, last = (self._images[places[end]]["source"] for end in (0, -1))
            raise InputError("ambiguous", f"the id fits both {first} and {last}; give their paths")
        frames = [self._images[place] for place in self.matching.found.get(table_id, ())]
        if frame.strip():
            if not (number := re.fullmatch(r"\s*([0-9]{1,9})(\.0)?\s*", frame)):
                raise InputError("bad-frame", "its frame is not a number; count frames from 0")
            frames = [image for image in frames if int(image["frame"] or 0) == int(number[1])]
        if not frames:
            raise InputError("no-image", "the manifest has no converted image for it")
        return frames


def status_for(reason: str) -> str:
    """Converting only some of the images is usual, so a row without one has not failed."""
    return "skipped" if reason in ("no-image", "empty", "outside") else "failed"
