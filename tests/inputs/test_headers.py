"""Header JSON, and what each privacy level lets through."""

import json
import re
import stat

import numpy as np
import pydicom
import pytest
from dicoms import dataset, in_syntax, item, save, slice_at, to_bytes
from pydicom import uid
from support import contents, read_rows, run

import medprep
from medprep.errors import UsageError
from medprep.inputs.dicom.allowed import DESCRIPTIVE, LINKING, TECHNICAL
from medprep.inputs.dicom.dictionary import tag_of, vr_of
from medprep.inputs.dicom.file import DicomFile
from medprep.inputs.dicom.headers import HeaderPolicy
from medprep.sources.readers import BytesReader


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
def test_values_are_typed(tmp_path, syntax):
    ds = slice_at(
        2.5, 7, PatientID="007", KVP="", ImageType=["ORIGINAL", "PRIMARY"], SliceThickness="1.25"
    )
    ds.VOILUTSequence = [item(WindowCenter=40, LUTExplanation="free text")]
    ds.add_new("PixelPaddingValue", "SS", -2000)
    data = to_bytes(in_syntax(ds, syntax)).replace(b"1.25", b"1,25")
    header = medprep.header(save(tmp_path / "1", data))
    expected = {
        "PatientID": "007",
        "InstanceNumber": 7,
        "KVP": None,
        "ImagePositionPatient": [-10, -20, 2.5],
        "ImageType": ["ORIGINAL", "PRIMARY"],
        "SliceThickness": "1,25",
        "PixelPaddingValue": -2000,
        "VOILUTSequence": [{"WindowCenter": 40}],
    }
    assert {key: header[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("charset", "text"),
    [
        ("ISO_IR 192", "頭部 CT"),
        ("ISO_IR 144", "Голова"),
        (["", "ISO 2022 IR 87"], "頭部"),
        (None, "Schädel"),
    ],
)
def test_text_follows_its_character_set(tmp_path, charset, text):
    path = save(tmp_path / "1", dataset(SpecificCharacterSet=charset, SeriesDescription=text))
    assert medprep.header(path)["SeriesDescription"] == text


def test_keep_has_everything_but_bulk_data_and_is_strict_json(tmp_path):
    ds = dataset(PatientName="PHANTOM^01", PatientAge="095Y", CTDIvol=float("nan"))
    ds.private_block(0x0071, "ACME", create=True).add_new(1, "LO", "private")
    ds.private_block(0x7FE1, "LATE", create=True).add_new(1, "LO", "after the pixels")
    printed = run("header", save(tmp_path / "1", ds), "--privacy", "keep").stdout
    header = json.loads(printed, parse_constant=pytest.fail)
    assert header["00711001"] == "private"
    assert header["7FE11001"] == "after the pixels"
    assert (header["PatientName"], header["PatientAge"]) == ("PHANTOM^01", "095Y")
    assert "PixelData" not in header


def test_scrub_caps_age_and_keeps_more_only_on_request(tmp_path):
    path = save(tmp_path / "1", dataset(PatientAge="095Y", StudyDate="20200101", PatientName="X"))
    assert medprep.header(path)["PatientAge"] == "090Y"
    assert {"StudyDate", "PatientName"} & medprep.header(path, keep_tag=["StudyDate"]).keys() == {
        "StudyDate"
    }
    with pytest.raises(UsageError, match="Did you mean 'StudyDate'"):
        medprep.header(path, keep_tag=["StudyData"])


def test_the_allow_list_holds_nothing_that_ps3_15_would_remove():
    from dicomanonymizer.dicom_anonymization_databases import dicomfields_2026c as table

    removed = {tag[0] << 16 | tag[1] for tag in table.ALL_TAGS if len(tag) == 2}
    assert len(removed) > 600
    assert [keyword for keyword in TECHNICAL if tag_of(keyword) in removed] == []
    vrs = {vr_of(tag_of(keyword)) for keyword in (*TECHNICAL, *LINKING, *DESCRIPTIVE)}
    assert not vrs & {"PN", "DA", "DT", "TM", "LT", "ST", "UT", "AE"}


class TestPseudonyms:
    SECRETS = (b"ZQ", b"3680043.8.498", b"19310417")

    @pytest.fixture
    def src(self, tmp_path):
        folder = tmp_path / "ZQEXPORT" / "ZQNAME"
        for n in range(3):
            ds = slice_at(n, n, PatientID="ZQID", PatientName="ZQ", SeriesDescription="ZQ")
            ds.PatientBirthDate, ds.FrameOfReferenceUID = "19310417", ds.StudyInstanceUID + ".5"
            ds.ReferencedSeriesSequence = [item(SeriesInstanceUID=ds.SeriesInstanceUID)]
            save(folder / f"ZQ{n}.dcm", ds)
        save(folder / "ZQcut.dcm", to_bytes(slice_at(3, 3, PatientID="ZQID"))[:-50])
        save(folder / "ZQtext.dcm", slice_at(0, 0, series=2, BurnedInAnnotation="YES"))
        (folder / "ZQlink").symlink_to("ZQnowhere")
        return folder.parent

    def convert(self, src, out="out", key="key", **more):
        settings = {"format": ["jpg", "h5"], "privacy": "pseudonymise", **more}
        medprep.convert(src, out=src.parent / out, key_file=src.parent / key, jobs=1, **settings)
        return read_rows(src.parent / out / "manifest.csv")

    def leaks(self, out):
        paths = list(out.rglob("*"))
        blobs = [
            bytes(p.relative_to(out)) + (p.read_bytes() if p.is_file() else b"") for p in paths
        ]
        return [secret for secret in self.SECRETS if any(secret in blob for blob in blobs)]

    def test_nothing_original_is_in_the_output_and_the_way_back_is_beside_the_key(self, src):
        (src.parent / "ZQlist").write_text("ZQOTHER\n")
        rows = self.convert(src, where="PatientID=ZQID|P2", exclude=src.parent / "ZQlist")
        assert self.leaks(src.parent / "out") == []
        assert sorted(row["reason"] for row in rows) == [
            "",
            "",
            "",
            "damaged",
            "excluded",
            "unreadable",
        ]
        good = next(row for row in rows if row["status"] == "ok")
        assert re.fullmatch(r"2\.25\.[1-9][0-9]*", good["SOPInstanceUID"])
        header = json.loads((src.parent / "out" / good["json"]).read_text())
        assert header["ReferencedSeriesSequence"] == [
            {"SeriesInstanceUID": good["SeriesInstanceUID"]}
        ]
        assert header["SOPClassUID"] == pydicom.uid.CTImageStorage
        back = {
            row["pseudonym"]: row["original"] for row in read_rows(src.parent / "key.originals.csv")
        }
        assert back[good["PatientID"]] == "ZQID"
        assert back[good["source"]].startswith("ZQNAME/ZQ")
        for secret in ("key", "key.originals.csv"):
            assert stat.S_IMODE((src.parent / secret).stat().st_mode) == 0o600

    def test_pseudonyms_follow_the_key(self, src):
        first, again, other = (
            self.convert(src),
            self.convert(src, "b"),
            self.convert(src, "c", "new"),
        )
        assert first == again
        assert not {row["source"] for row in first} & {row["source"] for row in other}

    def test_a_key_inside_the_output_is_refused(self, src):
        with pytest.raises(UsageError, match="inside the output"):
            self.convert(src, key="out/key")

    def test_a_laxer_output_is_refused_until_it_is_pruned(self, src):
        medprep.convert(src, out=src.parent / "out", privacy="keep", jobs=1)
        before = contents(src.parent / "out")
        with pytest.raises(UsageError, match="must not mix"):
            self.convert(src)
        assert contents(src.parent / "out") == before
        self.convert(src, prune=True)
        assert self.leaks(src.parent / "out") == []


def test_going_from_keep_to_scrub_rewrites_or_names_every_header(tmp_path, caplog):
    for n in range(2):
        save(
            tmp_path / f"src/{n}.dcm",
            slice_at(n, n, PatientName="ZQ", pixels=np.zeros((2, 2), "i2")),
        )
    medprep.convert(tmp_path / "src", privacy="keep", jobs=1)
    medprep.convert(tmp_path / "src", privacy="scrub", limit=1, jobs=1)
    assert "ZQ" not in (tmp_path / "src_json/0.dcm.json").read_text()
    assert "2 earlier outputs are of files unselected" in caplog.text


@pytest.mark.parametrize(
    ("charset", "data", "text", "noted"),
    [
        ("ISO_IR 203", b"C\xbdur \xa4", "Cœur €", False),
        ("\\ISO 2022 IR 203", b"C\x1b-b\xbdur", "Cœur", False),
        ("ISO 2022 IR 100\\ISO 2022 IR 203", b"\xbd\x1b-b\xbd\x1b-A\xbd", "½œ½", False),
        ("\\ISO 2022 IR 58", b"CT \x1b$)A\xcd\xb7\xb2\xbf\x1b(B 5", "CT 头部 5", False),
        ("ISO 2022 IR 58", b"\xcd\xb7\xb2\xbf", "头部", False),
        ("ISO IR 100", b"Sch\xe4del", "Schädel", False),
        ("ISO_IR 999", b"Sch\xe4del", "Schädel", True),
        ("UNHEARD OF", "Schädel".encode(), "Schädel", True),
    ],
)
def test_rare_character_sets_are_read_and_unknown_ones_noted(charset, data, text, noted):
    marks = {b"C" * 40: charset.encode(), b"D" * 40: data}
    file = to_bytes(dataset(SpecificCharacterSet="C" * 40, SeriesDescription="D" * 40))
    for mark, value in marks.items():
        file = file.replace(mark, value.ljust(40))
    header, notes = DicomFile(BytesReader(file)).header(HeaderPolicy("scrub"))
    assert (header["SeriesDescription"], "guessed-charset" in notes) == (text, noted)
