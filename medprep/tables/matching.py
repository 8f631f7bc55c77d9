"""Which images the ids of a table name.

One way of naming serves a whole table: the one that explains the most ids. Otherwise the id `12`
could be a file in one row and a patient in the next.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from operator import itemgetter

from medprep.privacy.pseudonyms import Pseudonyms
from medprep.privacy.pseudonyms import without_extension as without_extension

Image = Mapping[str, str]
"""A row of a manifest. Only `source` is needed; `frame`, the UIDs and `PatientID` are used too."""

_UW_MADISON_SIZE = re.compile(r"(?<=^slice_\d{4})_\d+_\d+_[\d.]+_[\d.]+$")
_WHOLE = "/"  # marks a key as a whole path, and not the end of one


@dataclass(frozen=True)
class Matching:
    way: str = ""
    """How the ids name images, in words. Blank if none does."""
    found: dict[str, list[int]] = field(default_factory=dict)
    """The places of each id's images. An id that names a file has all of its frames."""
    ambiguous: dict[str, list[int]] = field(default_factory=dict)
    """Ids that should name one file and fit several."""
    pseudonyms: Pseudonyms | None = None

    def public(self, table_id: str) -> str:
        """The id as outputs may show it: with a key, the pseudonym that the manifest uses."""
        if self.pseudonyms is None:
            return table_id
        if self.way.endswith("UID"):
            return self.pseudonyms.uid(table_id.strip())
        if self.way == "PatientID":
            return self.pseudonyms.id(table_id.strip())
        return self.pseudonyms.path(_as_path(table_id))


def match_ids(
    ids: Iterable[str],
    images: Sequence[Image],
    *,
    many: bool = False,
    pseudonyms: Pseudonyms | None = None,
) -> Matching:
    """Match by path, file name, stem, SOP Instance UID, or `folder_stem` as UW-Madison's ids are.

    With `many`, an id may also name a series, a study, a patient or a folder. With `pseudonyms`,
    the ids are originals and the images are pseudonymised.

    >>> match_ids(["b"], [{"source": "x/a.dcm"}, {"source": "x/b.dcm"}]).found
    {'b': [1]}
    """
    distinct = [table_id for table_id in dict.fromkeys(ids) if table_id.strip()]
    best = Matching(pseudonyms=pseudonyms)
    for way in (*_FILE_WAYS, *_GROUP_WAYS) if many else _FILE_WAYS:
        if len(best.found) == len(distinct):
            break
        matching = _match(way, distinct, images, pseudonyms)
        if (len(matching.found), len(matching.ambiguous)) > (len(best.found), len(best.ambiguous)):
            best = matching
    return best


def uw_madison_id(source: str) -> str | None:
    """`case1_day0_slice_0001` for `.../case1_day0/scans/slice_0001_266_266_1.50_1.50.png`."""
    found = re.search(r"(case\d+_day\d+)/scans/(slice_\d+)_[^/]*$", source)
    return f"{found[1]}_{found[2]}" if found else None


@dataclass(frozen=True)
class _Way:
    name: str
    text: Callable[[Image], str]
    """The part of an image's row that names it, which many images may share."""
    keys: Callable[[str], Iterable[str]]
    """What an image with that text may be called."""
    spellings: Callable[[str, Pseudonyms | None], list[str]]
    """The keys that an id may stand for, best first."""


def _match(
    way: _Way, ids: list[str], images: Sequence[Image], pseudonyms: Pseudonyms | None
) -> Matching:
    matching = Matching(way.name, pseudonyms=pseudonyms)
    texts = list(map(way.text, images))
    if not any(texts):
        return matching
    spellings = [way.spellings(table_id.strip(), pseudonyms) for table_id in ids]
    index, names_many = _index(way, texts, set(chain(*spellings)) - {""}), way in _GROUP_WAYS
    for table_id, keys in zip(ids, spellings, strict=True) if index else ():
        if places := next((index[key] for key in keys if key in index), None):
            source = images[places[0]]["source"]
            is_clear = names_many or all(images[p]["source"] == source for p in places[1:])
            (matching.found if is_clear else matching.ambiguous)[table_id] = places
    return matching


def _index(way: _Way, texts: list[str], wanted: set[str]) -> dict[str, list[int]]:
    """The places under each wanted key. Most ways fit no id, and then nothing is stored."""
    keys = {text: found for text in set(texts) if (found := wanted.intersection(way.keys(text)))}
    index = defaultdict(list)
    for place, text in enumerate(texts):
        for key in keys.get(text, ()):
            index[key].append(place)
    return index


def _as_path(table_id: str) -> str:
    return table_id.strip().replace("\\", "/").removeprefix("./").strip("/")


def _endings(path: str) -> Iterator[str]:
    """`a/b/c`, `b/c`, `c`."""
    while path:
        yield path
        path = path.partition("/")[2]


def _path_keys(path: str) -> list[str]:
    return [_WHOLE + path, *_endings(path)] if path else []


def _path_spellings(table_id: str, pseudonyms: Pseudonyms | None) -> list[str]:
    """A table's paths may start above the converted folder, or below it."""
    path = pseudonyms.path(_as_path(table_id)) if pseudonyms else _as_path(table_id)
    return [_WHOLE + path, path, *(_WHOLE + ending for ending in _endings(path))]


def _stem_keys(source: str) -> list[str]:
    return _path_keys(without_extension(source))


def _stem_spellings(table_id: str, pseudonyms: Pseudonyms | None) -> list[str]:
    return _path_spellings(without_extension(table_id), pseudonyms)


def _frame_name(image: Image) -> str:
    return f"{image['source']}.{int(image['frame']):04}" if image.get("frame") else ""


def _frame_spellings(table_id: str, pseudonyms: Pseudonyms | None) -> list[str]:
    """`1.dcm.0003`, as `convert` names a frame."""
    source, _, frame = without_extension(table_id).rpartition(".")
    return [f"{path}.{frame}" for path in _path_spellings(source, pseudonyms)]


def _joined_keys(source: str) -> list[str]:
    *folders, stem = without_extension(source).split("/")
    stem = _UW_MADISON_SIZE.sub("", stem)
    return [f"{folder}_{stem}" for folder in folders]


def _joined_spellings(table_id: str, pseudonyms: Pseudonyms | None) -> list[str]:
    stem = without_extension(table_id)
    if pseudonyms is None:
        return [stem]
    cuts = (found.start() for found in re.finditer("_", stem))
    return [f"{pseudonyms.id(stem[:cut])}_{pseudonyms.id(stem[cut + 1 :])}" for cut in cuts]


def _folder(image: Image) -> str:
    return image["source"].rpartition("/")[0]


def _folder_keys(folder: str) -> Iterator[str]:
    while folder:
        yield from _path_keys(folder)
        folder = folder.rpartition("/")[0]


def _by_column(column: str) -> _Way:
    def spellings(table_id: str, pseudonyms: Pseudonyms | None) -> list[str]:
        forms = dict.fromkeys((table_id, without_extension(table_id)))
        if pseudonyms is None:
            return list(forms)
        return [disguise(form) for form in forms for disguise in (pseudonyms.uid, pseudonyms.id)]

    return _Way(column, lambda image: image.get(column, ""), lambda text: [text], spellings)


_source = itemgetter("source")
_FILE_WAYS = (
    _Way("file name", _source, _path_keys, _path_spellings),
    _Way("file stem", _source, _stem_keys, _stem_spellings),
    _by_column("SOPInstanceUID"),
    _Way("folder and file stem", _source, _joined_keys, _joined_spellings),
    _Way("file name and frame", _frame_name, _path_keys, _frame_spellings),
)
_GROUP_WAYS = (
    *map(_by_column, ("SeriesInstanceUID", "StudyInstanceUID", "PatientID")),
    _Way("folder", _folder, _folder_keys, _path_spellings),
)
