"""Reads `geometry.jsonl`, which `convert` writes beside its manifest with a line for each stack."""

from collections.abc import Iterator, Mapping

import msgspec

from medprep.errors import UsageError
from medprep.imaging.stack_geometry import StackGeometry
from medprep.store.destination import Destination, Location

GEOMETRY = "geometry.jsonl"


class _Name(msgspec.Struct):
    stack: str


class Geometries(Mapping[str, StackGeometry]):
    """The geometry of each of a manifest's stacks, by the name in its `stack` column.

    A stack is decoded each time that it is looked up, so keep what you use twice.
    """

    def __init__(self, manifest: Location) -> None:
        destination = Destination.of_table(manifest)
        self._location = destination.locate(GEOMETRY)
        decode = msgspec.json.Decoder(_Name).decode
        try:
            with destination.disk.open(destination.path(GEOMETRY)) as file:
                self._lines = {decode(line).stack: line for line in file}
        except (OSError, msgspec.DecodeError) as error:
            raise self._unusable(getattr(error, "strerror", None) or error) from error

    def __getitem__(self, stack: str) -> StackGeometry:
        try:
            return msgspec.json.decode(self._lines[stack], type=StackGeometry)
        except msgspec.DecodeError as error:
            raise self._unusable(error) from error

    def __contains__(self, stack: object) -> bool:
        return stack in self._lines

    def __iter__(self) -> Iterator[str]:
        return iter(self._lines)

    def __len__(self) -> int:
        return len(self._lines)

    def _unusable(self, cause: object) -> UsageError:
        return UsageError(
            f"Cannot read {self._location}: {cause}. Keep it beside the manifest. Running the "
            "same `medprep convert` again writes it, and redoes no image."
        )
