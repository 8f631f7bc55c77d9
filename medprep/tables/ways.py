"""The ways in which a column's role allows its cells to be read."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial

from medprep.tables.key import HEADERS, IdColumn
from medprep.tables.naming import Files, Fit
from medprep.tables.paths import is_number
from medprep.tables.roles import NUMBERS, Level, Role

Way = Callable[[], Fit]

_ENDINGS = {"_image": Role.FILE, "_study": Role.STUDY, "_series": Role.SERIES}


class Ways:
    """Tries ways only when they are asked for, and remembers what each gave."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._fits: dict[tuple[IdColumn, int], Fit] = {}

    def of(self, column: IdColumn, files_only: bool) -> Iterator[Fit]:
        """Yield what the column names in each way that is allowed, with the likeliest first."""
        fitted = False
        for number, way in enumerate(self._allowed(column.role, column.ids, files_only)):
            if (column, number) not in self._fits:
                self._fits[column, number] = way()
            fitted = fitted or bool(self._fits[column, number].files)
            yield self._fits[column, number]
        if column.role is Role.FILE and not fitted and not all(map(is_number, column.ids)):
            # An "image" may be a volume, and so a folder.
            yield from self.of(replace(column, role=Role.CASE), files_only)
        if column.role not in NUMBERS and any(t.endswith(tuple(_ENDINGS)) for t in column.ids):
            yield self._by_ending(column, files_only)

    def _allowed(self, role: Role, ids: Collection[str], files_only: bool) -> list[Way]:
        files = self._files

        def header(level: Level) -> Way:
            return partial(files.by_header, ids, HEADERS[level], level)

        path = partial(files.by_path, ids)
        named = (files.by_folder_and_stem, files.by_frame_name, files.by_output_name)
        of_files: list[Way] = [header(Level.FILE), path, *(partial(way, ids) for way in named)]
        folder = partial(files.by_folder, ids)
        of_groups: list[Way] = [*map(header, list(HEADERS)[1:]), partial(folder, Level.FOLDER)]
        stem, instance, place = (
            partial(files.by_number, ids, name) for name in ("", "InstanceNumber", "slice")
        )
        ways: dict[Role, list[Way]] = {
            Role.SOURCE: [path],
            Role.FILE: of_files,
            Role.ANY: of_files if files_only else of_files + of_groups,
            Role.CASE: of_groups + of_files,
            Role.FOLDER: of_groups[-1:],
            Role.INSTANCE_NUMBER: [instance, stem],
            Role.SLICE_NUMBER: [stem, instance],
            Role.SLICE: [stem, instance, place],
        }
        if role in ways:
            return ways[role]
        return [header(Level[role.name]), partial(folder, Level[role.name])]

    def _by_ending(self, column: IdColumn, files_only: bool) -> Fit:
        """Read `abc_image` as the image `abc`, and `abc_study` as the study."""
        joined = Fit("", Level.FILE)
        for ending, role in _ENDINGS.items():
            ids = [text.removesuffix(ending) for text in column.ids if text.endswith(ending)]
            ways = self.of(IdColumn(column.place, column.name, role, ids), files_only)
            if ids and (fit := max(ways, key=lambda fit: len(fit.files))).files:
                joined.way = f"{joined.way}{joined.way and ' or '}{fit.way} before `{ending}`"
                joined.level = fit.level
                joined.files |= {text + ending: files for text, files in fit.files.items()}
                joined.before_ending |= {text + ending: fit for text in fit.files}
        return joined
