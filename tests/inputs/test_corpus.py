"""Real files: values against independent decoders, and the parser against pydicom's."""

import json
import warnings

import numpy as np
import pydicom
import pytest
from support import CORPUS, needs_corpus

import medprep
from medprep.errors import InputError
from medprep.inputs.dicom.file import DicomFile
from medprep.sources.readers import BytesReader

pytestmark = needs_corpus


def cases(*outcomes, folders=(".", "reported")):
    found = []
    for listing in (one for folder in folders for one in (CORPUS / folder).glob("expected.jsonl")):
        for case in map(json.loads, listing.read_text().splitlines()):
            if case["outcome"] in outcomes:
                found.append(pytest.param(listing.parent / case["path"], case, id=case["path"]))
    return found


@pytest.mark.parametrize(("path", "case"), cases("image"))
def test_values_and_greys(path, case):
    def frames(window):
        array = medprep.load(path, window=window).astype(float)
        return array if case["frames"] > 1 else array[None]

    values = frames("none")
    for *place, expected in case["values"]["probes"]:
        assert np.allclose(values[tuple(place)], expected, rtol=1e-6, atol=case["tolerance"])
    greys = frames("file") if "display" in case else None
    for *place, expected in case.get("display", ()):
        assert abs(greys[tuple(place)] - expected) <= case["display_tolerance"]


@pytest.mark.parametrize(("path", "case"), cases("damaged", "no-pixels"))
def test_files_without_an_image_say_why(path, case):
    with pytest.raises(InputError) as caught:
        medprep.load(path)
    assert caught.value.reason == case["outcome"]


def assert_same(ours, theirs):
    tags = {tag for tag in theirs.keys() if not 0x7FE00008 <= tag <= 0x7FE00010}  # noqa: SIM118
    assert {tag for tag in ours.elements if 2 != tag >> 16 < 0x7FE0} == {
        t for t in tags if t >> 16 < 0x7FE0
    }
    for tag in tags & ours.elements.keys():
        if tag >> 16 & 1 or not tag & 0xFFFF:  # private, or a group's length
            continue
        try:
            element = theirs[tag]
        except ValueError:  # pydicom refuses malformed values
            continue
        values = list(element.value) if element.VM > 1 else [element.value][: element.VM]
        if element.VR == "SQ":
            for own, other in zip(ours.items_at(tag), element.value, strict=True):
                assert_same(own, other)
        elif element.VR in ("DS", "IS", "US", "SS", "UL", "SL", "FL", "FD"):
            assert list(ours.values_at(tag)) == [None if v == "" else v for v in values], element
        elif element.VR in ("LO", "SH", "CS", "UI", "PN", "DA", "TM", "LT", "ST"):
            mine = [(value or "").rstrip("=") for value in ours.values_at(tag)]
            assert mine == [str(value).replace("\0", "").strip(" ") for value in values], element


# The reported files are left out: pydicom is one of the tools that misread them.
@pytest.mark.parametrize(("path", "case"), cases("image", "no-pixels", folders=["."]))
def test_elements_equal_pydicoms(path, case):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        theirs = pydicom.dcmread(path, force=True)
        assert_same(DicomFile(BytesReader(path.read_bytes())).attributes, theirs)
