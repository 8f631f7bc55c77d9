"""Looks up the files of a manifest by path, header, folder or number."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from unicodedata import normalize

from medprep.privacy.pseudonyms import Pseudonyms, without_extension
from medprep.tables.competitions import uw_madison_tails, without_uw_madison_tail
from medprep.tables.manifest import Manifest
from medprep.tables.paths import (
    Paths,
    is_number,
    nested_depths,
    places_by_value,
    usual_depth,
    without_point_zero,
)
from medprep.tables.roles import Level

_MOST_DIGITS = 8
_MOST_ABOVE = 3  # SRC may be a series' folder, in its study's, in its patient's
_UNSURE_OF_SRC = (
    "the table has paths under several folders, and any of them may be SRC; "
    "run `medprep convert` again to record it, or give paths under SRC"
)


@dataclass
class Fit:
    """What the ids of one column name, when they are read in one way."""

    way: str
    """In words, for the log."""
    level: Level
    files: dict[str, list[int]] = field(default_factory=dict)
    """Places in `FileIndex.sources`, for each id that fits any."""
    header: str = ""
    """The manifest's column that the ids are compared with, if any."""
    frames: dict[str, int] = field(default_factory=dict)
    """For ids that hold a frame's number too."""
    before_ending: dict[str, "Fit"] = field(default_factory=dict)
    """For ids such as `abc_study`: how what is before the ending was read."""
    doubts: dict[str, str] = field(default_factory=dict)
    """Why an id is ambiguous, however few files it fits."""


class FileIndex:
    """The files of a manifest, to be looked up by ids. Each way is one pass over them.

    With `pseudonyms`, the manifest is pseudonymised and ids may be originals.
    """

    def __init__(self, manifest: Manifest, pseudonyms: Pseudonyms | None) -> None:
        self.manifest, self.pseudonyms = manifest, pseudonyms
        rows = places_by_value(manifest.column("source"))
        self.sources = list(rows)
        """A *file* is a place in this list."""
        self._rows = list(rows.values())
        self._paths = Paths(manifest, pseudonyms)
        self._headers: dict[str, list[str]] = {}

    def depths(self, columns: Sequence[tuple[Level, Sequence[str]]]) -> dict[int, int]:
        """Return the depths of the folders that several columns name. See `nested_depths`."""
        spelled = cache(self._paths.spelled)
        above = {-1 - n: os.path.basename(path) for n, path in enumerate(self._above)}
        folders = [above | dict(enumerate(path.split("/"))) for path in self._folders] or [above]
        return nested_depths([(level, [*map(spelled, ids)]) for level, ids in columns], folders)

    def places(self, files: Iterable[int]) -> list[int]:
        """Return the places of these files' rows in the manifest."""
        return [place for file in files for place in self._rows[file]]

    def header(self, name: str) -> list[str]:
        """Return a column of the manifest with one cell for each file."""
        if name not in self._headers:
            cells = self.manifest.column(name)
            self._headers[name] = [cells[rows[0]] for rows in self._rows]
        return self._headers[name]

    def by_header(self, ids: Collection[str], name: str, level: Level) -> Fit:
        """By a UID or the patient's id."""
        fit, files = Fit(name, level, header=name), places_by_value(self.header(name))
        for text in ids if files else ():
            forms = [text, without_extension(text), without_point_zero(text)]
            if self.pseudonyms:
                forms += [self._disguised(name, form) for form in set(forms)]
            if found := next(filter(None, map(files.get, forms)), None):
                fit.files[text] = found
        return fit

    def by_path(self, ids: Collection[str]) -> Fit:
        """By a path or its end, with any image's extension or none."""
        stems = {text: self._paths.spelled(without_extension(text)) for text in ids}
        found, unsure = self._paths.look_up(stems, self._stems)
        for text, files in found.items():
            extension = text.removeprefix(without_extension(text))
            if len(files) > 1 and extension in self._extensions and len(self._extensions) > 1:
                found[text] = [f for f in files if self.sources[f].endswith(extension)] or files
        for form in ("NFC", "NFD"):  # macOS spells an accent in a file's name as two characters
            rest = {t: normalize(form, t) for t in ids if t not in found and not t.isascii()}
            rest = {text: self._paths.spelled(without_extension(t)) for text, t in rest.items()}
            found |= self._paths.look_up(rest, self._stems)[0]
        if self.pseudonyms:  # a pseudonym hides an unusual extension together with the stem
            rest = {t: self._paths.spelled(t) for t in ids if t not in found and "." in t}
            found |= self._paths.look_up(rest, self.sources)[0]
        return Fit("file name", Level.FILE, found, doubts=dict.fromkeys(unsure, _UNSURE_OF_SRC))

    def by_frame_name(self, ids: Collection[str]) -> Fit:
        """By `a.dcm.0003`, as `convert` names a frame, or by a path where there is no number."""
        found = {text: re.fullmatch(r"(.+)\.([0-9]{4,9})", without_extension(text)) for text in ids}
        framed = {text: (parts[1], int(parts[2])) for text, parts in found.items() if parts}
        if not framed:
            return Fit("", Level.FILE)
        whole = self.by_path({*ids, *(file for file, _ in framed.values())})
        fit = Fit("file name and frame", Level.FILE)
        for text in ids:
            name, frame = framed[text] if text in framed and text not in whole.files else (text, -1)
            if name in whole.files:
                fit.files[text] = whole.files[name]
                fit.frames |= {text: frame} if frame >= 0 else {}
                fit.doubts |= {text: whole.doubts[name]} if name in whole.doubts else {}
        return fit

    def by_output_name(self, ids: Collection[str]) -> Fit:
        """By the name of a converted image, which differs from its source's if that clashed."""
        fit = Fit("converted image's name", Level.FILE)
        notes = self.header("notes")
        if any("renamed" in note for note in set(notes)):
            names = {
                row.name: (file, row.frame)
                for file, places in enumerate(self._rows)
                for row in self.manifest.frames(places)
            }
            for text in ids:
                if found := names.get(text) or names.get(text.rpartition(".")[0]):
                    fit.files[text], fit.frames[text] = [found[0]], found[1]
        return fit

    def by_folder_and_stem(self, ids: Collection[str]) -> Fit:
        """By `FOLDER_STEM`, as SenNet's and UW-Madison's ids are."""
        fit = Fit("folder and file name", Level.FILE)
        wanted = defaultdict(list)
        for text in ids:
            for key in self._joined_spellings(without_extension(text)) if "_" in text else ():
                wanted[key].append(text)
        for file, path in enumerate(self._stems if wanted else ()):
            *folders, stem = f"{self._paths.src}/{path}".split("/")
            stem = without_uw_madison_tail(stem)
            for folder in set(folders):
                for text in wanted.get(f"{folder}_{stem}", ()):
                    fit.files.setdefault(text, []).append(file)
        return fit

    def by_folder(self, ids: Collection[str], level: Level, depth: int | None) -> Fit:
        """By a folder's path, or its name at `depth`. It names every file below it."""
        names, files = [*self._folders, *self._above], [*self._folders.values()]
        files += [list(range(len(self.sources)))] * len(self._above)
        paths = {text: self._paths.spelled(text) for text in ids}
        found, unsure = self._paths.look_up(paths, names)
        named = places_by_value(map(os.path.basename, names))
        bare = {text: named[path] for text, path in paths.items() if path in named}
        depths = [name.count("/") for name in self._folders] + [*range(-1, -1 - _MOST_ABOVE, -1)]
        if depth is None:
            depth = usual_depth(bare.values(), depths, level, self._depth_of_patients)
        for text, folders in bare.items():
            usual = [folder for folder in folders if depths[folder] == depth]
            found[text] = usual if usual or is_number(text) or self._is_regular else folders
        below = {t: sorted({f for n in found[t] for f in files[n]}) for t in found if found[t]}
        return Fit("folder", level, below, doubts=dict.fromkeys(unsure, _UNSURE_OF_SRC))

    def by_number(self, ids: Collection[str], column: str = "") -> Fit:
        """By a whole number in a column of the manifest, or else as the file's name."""
        files = places_by_value(
            self.header(column) if column else map(os.path.basename, self._stems)
        )
        fit = Fit(column or "file name", Level.FILE, header=column)
        for text in ids:
            widths = range(1, _MOST_DIGITS + 1) if is_number(text) else ()
            forms = {text, *(without_point_zero(text).lstrip("0").zfill(width) for width in widths)}
            forms = forms if column else set(map(self._paths.spelled, forms))
            if found := [file for form in forms for file in files.get(form, ())]:
                fit.files[text] = sorted(found)
        return fit

    def folders_called(self, text: str, files: list[int]) -> list[str]:
        """Return the folders called `text` that hold these files."""
        name = f"/{self._paths.spelled(text)}/"
        parents = {f"/{self.sources[file].rpartition('/')[0]}/" for file in files}
        return sorted({(p.partition(name)[0] + name).strip("/") for p in parents if name in p})

    def public_name(self, fit: Fit, text: str, file: int | None) -> str:
        """Return the pseudonym of an id that was read by `fit`, and that names `file` if any."""
        if file is None:
            return self._disguised(fit.header, text)
        if fit.header:
            return self.header(fit.header)[file]
        if text in fit.before_ending:
            bare, _, ending = text.rpartition("_")
            return f"{self.public_name(fit.before_ending[text], bare, file)}_{ending}"
        path, source = self._paths.spelled(text), self.sources[file]
        if text in fit.frames:
            return f"{source}.{fit.frames[text]:04}"
        if is_number(text) and fit.level is Level.FILE:
            return os.path.basename(self._stems[file])
        is_own = f"/{self._stems[file]}".endswith(f"/{without_extension(path)}")
        return path if is_own or fit.level is not Level.FILE else source

    @cached_property
    def padded_widths(self) -> set[int]:
        """The lengths of the numbers with leading zeros that name files, folders or patients."""
        names = "/".join(("", *self._stems, *set(self.header("PatientID")), ""))
        return set(map(len, re.findall(r"(?<=/)0[0-9]{1,17}(?=/)", names)))

    def _disguised(self, header: str, text: str) -> str:
        assert self.pseudonyms is not None
        return self.pseudonyms.uid(text) if header.endswith("UID") else self.pseudonyms.id(text)

    def _joined_spellings(self, text: str) -> Iterator[str]:
        yield text
        if key := self.pseudonyms:
            for cut in re.finditer("_", text):
                folder, stem = text[: cut.start()], text[cut.end() :]
                tails = self._uw_madison_tails if re.fullmatch(r"slice_\d+", stem) else ()
                for tail in ("", *tails):
                    yield f"{key.id(folder)}_{key.id(stem + tail)}"

    @cached_property
    def _uw_madison_tails(self) -> list[str]:
        return uw_madison_tails(self.manifest)

    @cached_property
    def _stems(self) -> list[str]:
        return list(map(without_extension, self.sources))

    @cached_property
    def _is_regular(self) -> bool:
        """Whether all converted files are equally deep in the tree."""
        pairs = zip(self.sources, self.header("status"), strict=True)
        return len({source.count("/") for source, status in pairs if status == "ok"}) == 1

    @cached_property
    def _extensions(self) -> set[str]:
        return {os.path.splitext(source)[1] for source in self.sources}

    @cached_property
    def _above(self) -> list[str]:
        """The paths of SRC and of the folders above it that an id may name."""
        paths = {self._paths.src.rsplit("/", up)[0] for up in range(_MOST_ABOVE)} - {""}
        return [f"/{path}" for path in sorted(paths, reverse=True)]

    @cached_property
    def _depth_of_patients(self) -> int | None:
        """The depth at which most folders are named as their files' `PatientID`, if any is."""
        patients = self.header("PatientID")
        depths = Counter(
            folder.count("/")
            for folder, files in self._folders.items()
            if folder.rpartition("/")[2] == patients[files[0]]
        )
        for up, path in enumerate(self._above):
            if {*patients} - {""} == {os.path.basename(path)}:
                return -1 - up
        return max(sorted(depths), key=depths.__getitem__, default=None)

    @cached_property
    def _folders(self) -> dict[str, list[int]]:
        """The files below each folder under SRC."""
        folders: dict[str, list[int]] = defaultdict(list)
        for folder, files in places_by_value(
            source.rpartition("/")[0] for source in self.sources
        ).items():
            while folder:
                folders[folder] += files
                folder = folder.rpartition("/")[0]
        return folders
