"""Tags, keywords and value representations, from pydicom's data dictionary."""

import re
from importlib import machinery, util

from medprep.errors import UsageError, suggest

Row = tuple[str, ...]  # VR, multiplicity, name, retired, keyword


def _load() -> dict[int, Row]:
    # The dictionary is a module of plain data. Importing it by name would import all of pydicom,
    # which takes each worker 0.2 s: as long as a hundred slices.
    package = util.find_spec("pydicom")
    folders = package and package.submodule_search_locations
    spec = machinery.PathFinder.find_spec("_dicom_dict", folders or [])
    if spec is None or spec.loader is None:
        raise ImportError("medprep needs pydicom 3")
    module = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    repeating = {  # overlays and curves repeat in many groups; the first gets the keyword
        int(mask.replace("xx", "00"), 16): row
        for mask, row in module.RepeatersDictionary.items()
        if mask.startswith(("50xx", "60xx"))
    }
    return {**repeating, **module.DicomDictionary}


_ROWS = _load()
TAGS = {row[4]: tag for tag, row in _ROWS.items() if row[4]}


def keyword_of(tag: int) -> str:
    """Private and unknown tags go by their eight hex digits."""
    return (tag in _ROWS and _ROWS[tag][4]) or f"{tag:08X}"


def vr_of(tag: int) -> str:
    """As the standard has it, which may be a choice such as `US or SS`; `UN` if unknown."""
    if tag in _ROWS:
        return _ROWS[tag][0]
    is_private_creator = tag >> 16 & 1 and 0x10 <= tag & 0xFFFF <= 0xFF
    return "LO" if is_private_creator else "UN"


def private_vr_of(tag: int, creator: str) -> str:
    from pydicom.datadict import private_dictionary_VR

    try:
        return private_dictionary_VR(tag, creator)
    except KeyError:
        return "UN"


def parse_tag(typed: str, flag: str) -> int:
    """A keyword, or eight hex digits."""
    if typed in TAGS:
        return TAGS[typed]
    if re.fullmatch("[0-9A-Fa-f]{8}", typed):
        return int(typed, 16)
    advice = suggest(typed, TAGS) or "Give a DICOM keyword, or a tag as eight hex digits."
    raise UsageError(f"{flag} {typed}: no such attribute. {advice}")


def is_image_class(sop_class: str) -> bool:
    from pydicom.uid import UID

    return "Image Storage" in UID(sop_class, validation_mode=0).name


def syntax_name(uid: str) -> str:
    return _SYNTAX_NAMES.get(uid.removeprefix("1.2.840.10008.1.2"), uid)


_SYNTAX_NAMES = {
    "": "implicit",
    ".1": "explicit",
    ".2": "big-endian",
    ".1.99": "deflated",
    ".5": "RLE",
    ".4.50": "JPEG baseline",
    ".4.51": "JPEG 12-bit",
    ".4.57": "lossless JPEG",
    ".4.70": "lossless JPEG SV1",
    ".4.80": "lossless JPEG-LS",
    ".4.81": "JPEG-LS",
    ".4.90": "lossless JPEG 2000",
    ".4.91": "JPEG 2000",
    ".4.201": "lossless HTJ2K",
    ".4.202": "lossless HTJ2K RPCL",
    ".4.203": "HTJ2K",
}
