"""From the records of all sources to stacks: which there are, and each frame's place."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from medprep.imaging.stacks import Member, Stack, series_name, split_series
from medprep.records import Record

Lookup = Callable[[str], Record | None]


@dataclass
class Series:
    stacks: list[Stack]
    records: dict[str, Record]
    incomplete: bool  # a file that was probably of this series failed before its header was read


class Catalogue:
    """Holds only names, and looks records up again series by series, to keep memory small."""

    def __init__(self, sources: Iterable[tuple[str, str]], lookup: Lookup) -> None:
        """`sources` gives each one's name, and the original path that it may hide."""
        self._lookup = lookup
        self._series: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
        self.duplicates: set[str] = set()
        """Sources that share their SOP Instance UID with another."""
        first_with_uid: dict[int, str] = {}
        series_in: dict[str, str | None] = {}  # of each folder, where it has just one
        unknown: set[str] = set()
        for source in sources:
            name = source[0]
            if (record := lookup(name)) is None:
                continue
            folder, image = name.rpartition("/")[0], record.image
            if image and (record.status == "failed" or record.is_placed):
                series = series_name(name, image)
                self._series[series].append(source)
                if series_in.setdefault(folder, series) != series:
                    series_in[folder] = None
                first = first_with_uid.setdefault(hash(image.instance), name)
                if image.instance and first != name:
                    self.duplicates |= {first, name}
            elif record.status == "failed":
                unknown.add(folder)
        self._incomplete = {series_in.get(folder) for folder in unknown}

    def __iter__(self) -> Iterator[Series]:
        for name in sorted(self._series):
            records, members = {}, []
            for source, path in self._series[name]:
                record = self._lookup(source)
                assert record is not None
                assert record.image is not None
                records[source], image = record, record.image
                members += [Member(source, n, image, path) for n in range(len(image.planes))]
            stacks = split_series(name, members)
            for stack in stacks[1:]:
                while stack.name in self._series:  # the folder `a_2` beside a second stack of `a`
                    stack.name += "~"
            yield Series(stacks, records, name in self._incomplete)
