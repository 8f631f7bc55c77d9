"""The ways in which a column's role allows its cells to be read."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial

from medprep.tables.file_index import FileIndex, Fit
from medprep.tables.key import HEADERS, IdColumn
from medprep.tables.paths import is_number
from medprep.tables.roles import GROUPS, NUMBERS, Level, Role

Way = Callable[[Collection[str]], Fit]

_ENDINGS = {"_image": Role.FILE, "_study": Role.STUDY, "_series": Role.SERIES}


class Ways:
    """Tries ways only when they are asked for, and remembers what each gave."""

    def __init__(self, files: FileIndex) -> None:
        self._files = files
        self._fits: dict[tuple[IdColumn, int], Fit] = {}

    def of(self, column: IdColumn, files_only: bool) -> Iterator[Fit]:
        """Yield what the column names in each way that is allowed, with the likeliest first."""
        fitted = False
        for number, way in enumerate(self._allowed(column, files_only)):
            if (column, number) not in self._fits:
                self._fits[column, number] = self._with_zeros(way, column.ids)
            fitted = fitted or bool(self._fits[column, number].files)
            yield self._fits[column, number]
        if column.role is Role.FILE and not fitted and not all(map(is_number, column.ids)):
            # An "image" may be a volume, and so a folder.
            yield from self.of(replace(column, role=Role.CASE), files_only)
        if column.role not in NUMBERS and any(t.endswith(tuple(_ENDINGS)) for t in column.ids):
            yield self._by_ending(column, files_only)

    def _allowed(self, column: IdColumn, files_only: bool) -> list[Way]:
        files, role = self._files, column.role

        def header(level: Level) -> Way:
            return partial(files.by_header, name=HEADERS[level], level=level)

        def folder(level: Level) -> Way:
            return partial(files.by_folder, level=level, depth=column.depth)

        of_files = [header(Level.FILE), files.by_path, files.by_folder_and_stem]
        of_files += [files.by_frame_name, files.by_output_name]
        of_groups = [*map(header, (Level.SERIES, Level.STUDY, Level.PATIENT)), folder(Level.FOLDER)]
        if column.depth is not None:  # its folders fit together with those of other columns
            of_groups.insert(0, of_groups.pop())
        stem, instance, place = (
            partial(files.by_number, column=name) for name in ("", "InstanceNumber", "slice")
        )
        ways: dict[Role, list[Way]] = {
            Role.SOURCE: [files.by_path],
            Role.FILE: of_files,
            Role.ANY: of_files if files_only else of_files + of_groups,
            Role.CASE: of_groups + of_files,
            Role.FOLDER: [folder(Level.FOLDER)],
            Role.INSTANCE_NUMBER: [instance, stem],
            Role.SLICE_NUMBER: [stem, instance],
            Role.SLICE: [stem, instance, place],
        }
        if role in ways:
            return ways[role]
        return [header(GROUPS[role]), folder(GROUPS[role])]

    def _with_zeros(self, way: Way, ids: Collection[str]) -> Fit:
        """Also read `7` as `007`, as a spreadsheet leaves it, if only that spelling fits."""
        numbers, typed = [text for text in ids if text.isdecimal()], set(ids)
        widths = self._files.padded_widths if numbers else ()
        padded = {text.zfill(width): text for text in numbers for width in widths}
        padded = {spelling: text for spelling, text in padded.items() if spelling not in typed}
        fit = way([*ids, *padded])
        hits = {spelling: fit.files.pop(spelling) for spelling in padded if spelling in fit.files}
        counts = Counter(padded[spelling] for spelling in hits if padded[spelling] not in fit.files)
        if restored := {padded[s]: files for s, files in hits.items() if counts[padded[s]] == 1}:
            fit.files |= restored
            fit.way += " (with leading zeros put back)"
        return fit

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
