"""The ways in which an id can name files of a manifest: by path, header, folder or number."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from operator import eq

from medprep.privacy.pseudonyms import Pseudonyms, is_pseudonym, without_extension
from medprep.tables.manifest import IMAGE_COLUMNS, Manifest
from medprep.tables.roles import Level

_UW_MADISON_PATH = re.compile(r"(case\d+_day\d+)/scans/(slice_\d+)_[^/]*$")
_UW_MADISON_SIZE = re.compile(r"(?<=^slice_\d{4})_\d+_\d+_[\d.]+_[\d.]+$")
_UW_MADISON_SPACINGS = ("1.50", "1.63")
_SENNET_PATH = re.compile(r"(kidney_[^/]+)/images/(\d+)\.tiff?$")
_NUMBER = re.compile(r"([0-9]{1,18})(\.0)?")  # pandas writes `.0` in a column that has blanks
_ABSOLUTE = re.compile(r"[/\\~]|[A-Za-z]:[/\\]|\w+://")
_MOST_PADDING = 8


@dataclass
class Fit:
    """What the ids of one column name, when they are read in one way."""

    way: str
    """In words, for the log."""
    level: Level
    files: dict[str, list[int]] = field(default_factory=dict)
    """Places in `Files.sources`, for each id that fits any."""
    header: str = ""
    """The manifest's column that the ids are compared with, if any."""
    frames: dict[str, int] = field(default_factory=dict)
    """For ids that hold a frame's number too."""
    before_ending: dict[str, "Fit"] = field(default_factory=dict)
    """For ids such as `abc_study`: how what is before the ending was read."""
    doubts: dict[str, str] = field(default_factory=dict)
    """Why an id is ambiguous, however few files it fits."""


class Files:
    """The files of a manifest, to be looked up by ids. Each way is one pass over them.

    With `pseudonyms`, the manifest is pseudonymised and ids may be originals.
    """

    def __init__(self, manifest: Manifest, pseudonyms: Pseudonyms | None) -> None:
        self.manifest, self.pseudonyms = manifest, pseudonyms
        rows = defaultdict(list)
        for place, source in enumerate(manifest.column("source")):
            rows[source].append(place)
        self.sources: list[str] = list(rows)
        self.rows: list[list[int]] = list(rows.values())
        """The places of each file's rows in the manifest."""
        self._headers: dict[str, list[str]] = {}
        origin = manifest.origin
        if origin and pseudonyms and not is_pseudonym(origin):
            origin = pseudonyms.path(origin)
        self._above = f"{origin}/" if origin else ""

    def header(self, name: str) -> list[str]:
        """Return a column of the manifest with one cell for each file."""
        if name not in self._headers:
            cells = self.manifest.column(name)
            self._headers[name] = [cells[rows[0]] for rows in self.rows]
        return self._headers[name]

    def by_header(self, ids: Collection[str], name: str, level: Level) -> Fit:
        def spellings(text: str) -> Iterator[str]:
            for form in dict.fromkeys((text, without_extension(text), _plain(text))):
                yield form
                if key := self.pseudonyms:
                    yield key.uid(form) if name.endswith("UID") else key.id(form)

        return Fit(name, level, _look_up(ids, spellings, _index(self.header(name))), name)

    def by_path(self, ids: Collection[str]) -> Fit:
        """By a path or its end, with any image's extension or none."""
        fit = Fit("file name", Level.FILE)
        paths = {text: self._as_path(text) for text in ids}
        stems = {text: self._as_path(without_extension(_plain(text))) for text in ids}
        self._fit_paths(fit, stems, self._stems)
        for text, files in fit.files.items():
            if len(files) > 1 and paths[text] != stems[text]:  # `a.png` beside `a.dcm`
                ending = os.path.splitext(paths[text])[1]
                if ending in self._extensions and len(self._extensions) > 1:
                    fit.files[text] = [
                        f for f in files if self.sources[f].endswith(ending)
                    ] or files
        if self.pseudonyms:  # a pseudonym hides an unusual extension together with the stem
            rest = {text: path for text, path in paths.items() if text not in fit.files}
            self._fit_paths(fit, rest, self.sources)
        return fit

    def by_frame_name(self, ids: Collection[str]) -> Fit:
        """By `a.dcm.0003`, as `convert` names a frame."""
        parts = {text: without_extension(text).rpartition(".") for text in ids}
        named = {
            text: (file, int(frame))
            for text, (file, _, frame) in parts.items()
            if file and 4 <= len(frame) < 10 and frame.isdecimal()
        }
        whole = self.by_path({*ids, *(file for file, _ in named.values())}) if named else None
        fit = Fit("file name and frame", Level.FILE)
        for text in ids if whole else ():
            assert whole is not None
            file, frame = named.get(text, (text, 0))
            if text in whole.files:
                fit.files[text] = whole.files[text]
            elif file in whole.files:
                fit.files[text], fit.frames[text] = whole.files[file], frame
        return fit

    def by_output_name(self, ids: Collection[str]) -> Fit:
        """By the name of a converted image, which differs from its source's if that clashed."""
        fit = Fit("converted image's name", Level.FILE)
        notes = self.header("notes")
        if any("renamed" in note for note in set(notes)):
            names = {
                row.name: (file, row.frame)
                for file, places in enumerate(self.rows)
                for row in self.manifest.converted(places)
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
            *folders, stem = (self._above + path).split("/")
            stem = _UW_MADISON_SIZE.sub("", stem)
            for folder in set(folders):
                for text in wanted.get(f"{folder}_{stem}", ()):
                    fit.files.setdefault(text, []).append(file)
        return fit

    def by_folder(self, ids: Collection[str], level: Level) -> Fit:
        """By a folder's name or path. It names every file below it."""
        fit = Fit("folder", level)
        paths = {text: self._as_path(_plain(text)) for text in ids}
        names = [*self._folders, *self._folders_above]
        self._fit_paths(fit, paths, names)
        named = _index(map(os.path.basename, names))
        bare = {text: named[path] for text, path in paths.items() if path in named}
        # Patient 2 is not the series folder `1/2`, so names count at the depth where most fit.
        depths = [name.count("/") for name in self._folders]
        depths += [-1 - n for n in range(len(self._folders_above))]
        at_depth = Counter((text, depths[n]) for text, folders in bare.items() for n in folders)
        counts = Counter(depth for _, depth in at_depth)
        unique = Counter(depth for (_, depth), count in at_depth.items() if count == 1)
        sign = 1 if level is Level.SERIES else -1
        depth = max(counts, key=lambda d: (unique[d], counts[d], sign * d), default=0)
        for text, folders in bare.items():
            usual = [n for n in folders if depths[n] == depth]
            fit.files[text] = usual if usual or is_number(text) or self._is_regular else folders
        inside = list(self._folders.values())
        fit.files = {
            text: sorted({f for n in folders for f in inside[n]})
            if folders[0] < len(inside)
            else list(range(len(self.sources)))
            for text, folders in fit.files.items()
            if folders
        }
        return fit

    def by_number(self, ids: Collection[str], column: str = "") -> Fit:
        """By a whole number in a column of the manifest, or else as the file's name."""
        key = None if column else self.pseudonyms
        index = _index(self.header(column) if column else map(os.path.basename, self._stems))
        fit = Fit(column or "file name", Level.FILE, header=column)
        for text in ids:
            number = _plain(text).lstrip("0") if _NUMBER.fullmatch(text) else None
            padded = {(number or "").zfill(width) for width in range(1, _MOST_PADDING)}
            forms = {text} if number is None else {text, *padded}
            forms |= set(map(key.id, forms)) if key else set()
            if files := [file for form in forms for file in index.get(form, ())]:
                fit.files[text] = sorted(files)
        return fit

    def homes(self, text: str, files: list[int]) -> list[str]:
        """Return the folders called `text` that hold these files."""
        name = f"/{self._as_path(_plain(text))}/"
        parents = {f"/{self.sources[file].rpartition('/')[0]}/" for file in files}
        return sorted({(p.partition(name)[0] + name).strip("/") for p in parents if name in p})

    def public_name(self, fit: Fit, text: str, file: int | None) -> str:
        """Return the pseudonym of an id that was read by `fit`, and that names `file` if any."""
        assert self.pseudonyms is not None
        if file is None:
            return (self.pseudonyms.uid if fit.header.endswith("UID") else self.pseudonyms.id)(text)
        if fit.header:
            return self.header(fit.header)[file]
        if text in fit.before_ending:
            bare, _, ending = text.rpartition("_")
            return f"{self.public_name(fit.before_ending[text], bare, file)}_{ending}"
        path, source = self._as_path(_plain(text)), self.sources[file]
        if text in fit.frames:
            return f"{source}.{fit.frames[text]:04}"
        if is_number(text) and fit.level is Level.FILE:
            return os.path.basename(self._stems[file])
        is_own = f"/{self._stems[file]}".endswith(f"/{without_extension(path)}")
        return path if is_own or fit.level is not Level.FILE else source

    def _fit_paths(self, fit: Fit, paths: dict[str, str], names: list[str]) -> None:
        """Add the places of the `names` that each id's path ends like, or that it ends in."""
        whole, wanted = _index(names), set(paths.values())
        endings = defaultdict(list)
        for count in {path.count("/") + 1 for path in wanted if path not in whole}:
            for place, name in enumerate(names):
                if (ending := "/".join(name.rsplit("/", count)[-count:])) in wanted:
                    endings[ending, count].append(place)
        longer: dict[str, dict[str, list[int]]] = defaultdict(dict)
        for text, path in paths.items():
            if places := whole.get(path) or endings.get((path, path.count("/") + 1)):
                fit.files[text] = places
            elif ending := next((end for end in _endings(path) if end in whole), ""):
                longer[path.removesuffix(ending)][text] = whole[ending]
        leads = self._leads_to_src({lead: next(iter(found)) for lead, found in longer.items()})
        for lead in leads:
            fit.files |= longer[lead]
            if len(leads) > 1 and not self._is_certain(lead):
                doubt = "the table has this path under several folders, and any of them may be SRC"
                fit.doubts |= dict.fromkeys(longer[lead], doubt)

    def _leads_to_src(self, leads: dict[str, str]) -> list[str]:
        """Return those of the folders before a source's path that can be SRC itself.

        `leads` has an example of an id for each. Failing an exact fit, an absolute path of another
        machine is taken for SRC's if their last folders agree.
        """
        certain = list(filter(self._is_certain, leads))
        if certain or not self._above:
            return certain or list(leads)
        above = self._above.split("/")[::-1]
        agreeing = {
            lead: sum(takewhile(bool, map(eq, lead.split("/")[::-1], above)))
            for lead, text in leads.items()
            if _ABSOLUTE.match(text) and not self._is_elsewhere(text, lead)
        }
        most = max(agreeing.values(), default=0)
        return [lead for lead, count in agreeing.items() if count == most > 1]

    def _is_certain(self, lead: str) -> bool:
        return f"/{self._above}".endswith(f"/{lead}") or lead.split("/")[-2] in self._image_folders

    def _is_elsewhere(self, text: str, lead: str) -> bool:
        """Whether an absolute path starts with a folder of this machine that is not SRC."""
        folder = "/" + "/".join(_slashed(text).split("/")[: lead.count("/")])
        real = os.path.realpath(folder)
        return os.path.isdir(folder) and not any(
            self._as_path(real) == self._as_path(src) or f"{self._as_path(real)}/" == src
            for src in (self._above, os.path.realpath(f"/{self._above}"))
        )

    def _as_path(self, text: str) -> str:
        path = _slashed(text)
        return self.pseudonyms.path(path) if self.pseudonyms and not is_pseudonym(path) else path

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
        """What its ids leave out of a file's name, and a pseudonym depends on."""
        sizes = set(zip(self.header("Columns"), self.header("Rows"), strict=True))
        sizes |= {size[::-1] for size in sizes}
        return [f"_{a}_{b}_{mm}_{mm}" for a, b in sizes for mm in _UW_MADISON_SPACINGS]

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
    def _folders(self) -> dict[str, list[int]]:
        """The files below each folder under SRC."""
        folders = defaultdict(list)
        for folder, files in _index(source.rpartition("/")[0] for source in self.sources).items():
            while folder:
                folders[folder] += files
                folder = folder.rpartition("/")[0]
        return folders

    @cached_property
    def _folders_above(self) -> list[str]:
        """SRC and its parent, which may be a series' and its patient's."""
        src = self._above.rstrip("/")
        return [f"/{folder}" for folder in (src, src.rpartition("/")[0]) if folder]

    @cached_property
    def _image_folders(self) -> set[str]:
        """A table may name the converted images, as `jpg/a.dcm.jpg`."""
        paths = (next(filter(None, self.manifest.column(name)), "") for name in IMAGE_COLUMNS)
        names = {path.partition("/")[0] for path in paths if path}
        return names | set(map(self._as_path, names))


def competition_ids(manifest: Manifest) -> list[str]:
    """Return for each row the id of its file, as a submission would write it.

    That is UW-Madison's or SenNet's id where the folders are theirs, else the file's stem, or its
    path if stems repeat.
    """
    sources = manifest.column("source")
    ids = {}
    for source in dict.fromkeys(sources):
        path = f"{manifest.origin or ''}/{source}"
        found = _UW_MADISON_PATH.search(path) or _SENNET_PATH.search(path)
        ids[source] = "_".join(found.groups()) if found else without_extension(path.split("/")[-1])
    converted = {row.source for row in manifest.converted()}
    is_unique = len({ids[source] for source in converted}) == len(converted)
    return [ids[source] for source in sources] if is_unique else list(sources)


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text))


def _plain(text: str) -> str:
    return text[:-2] if text.endswith(".0") and is_number(text) else text


def _slashed(text: str) -> str:
    if "/" not in text and "\\" not in text:
        return text
    parts = re.split(r"[/\\]", text.rpartition("://")[2])
    return "/".join(part for part in parts if part not in ("", ".", ".."))


def _endings(path: str) -> Iterator[str]:
    """Yield `b/c` and `c` for `a/b/c`."""
    while path := path.partition("/")[2]:
        yield path


def _index(keys: Iterable[str]) -> dict[str, list[int]]:
    """Return the places at which each key stands. A blank is no key."""
    index = defaultdict(list)
    for place, key in enumerate(keys):
        index[key].append(place)
    index.pop("", None)
    return dict(index)


def _look_up(
    ids: Iterable[str], spellings: Callable[[str], Iterable[str]], index: dict[str, list[int]]
) -> dict[str, list[int]]:
    found = ((text, next(filter(index.get, spellings(text)), "")) for text in ids if index)
    return {text: index[key] for text, key in found if key}
