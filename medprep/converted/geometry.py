"""Reads `geometry.jsonl`, which `convert` writes beside its manifest with a line for each stack."""

from collections.abc import Iterable, Iterator, Mapping

import msgspec

from medprep.converted.layout import GEOMETRY
from medprep.errors import UsageError
from medprep.imaging.stack_geometry import StackGeometry
from medprep.store.destination import Destination


class _Name(msgspec.Struct):
    stack: str


class Geometries(Mapping[str, StackGeometry]):
    """The geometry of each of a manifest's stacks, by the name in its `stack` column.

    A stack is decoded each time that it is looked up, so keep what you use twice.
    """

    def __init__(self, lines: Iterable[bytes], location: str = GEOMETRY) -> None:
        self._location, decode = location, msgspec.json.Decoder(_Name).decode
        try:
            self._lines = {decode(line).stack: line for line in lines}
        except msgspec.DecodeError as error:
            raise _unusable(location, error) from error

    @classmethod
    def read(cls, destination: Destination) -> "Geometries":
        location = destination.locate(GEOMETRY)
        try:
            with destination.disk.open(destination.path(GEOMETRY)) as file:
                return cls(file, location)
        except OSError as error:
            raise _unusable(location, error.strerror or error) from error

    def __getitem__(self, stack: str) -> StackGeometry:
        try:
            return msgspec.json.decode(self._lines[stack], type=StackGeometry)
        except msgspec.DecodeError as error:
            raise _unusable(self._location, error) from error

    def __contains__(self, stack: object) -> bool:
        return stack in self._lines

    def __iter__(self) -> Iterator[str]:
        return iter(self._lines)

    def __len__(self) -> int:
        return len(self._lines)


def _unusable(location: str, cause: object) -> UsageError:
    return UsageError(
        f"Cannot read {location}: {cause}. Keep it beside the manifest. Running the same "
        "`medprep convert` again writes it, and redoes no image."
    )
