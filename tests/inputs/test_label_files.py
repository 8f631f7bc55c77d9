"""Label files in a tree: `scan` lists them, and `convert` can leave them out."""

import gzip

import nibabel
import numpy as np
import pytest
from dicoms import ROOT_UID, dataset, item, save, save_series
from pydicom import uid
from support import read_rows, run

SERIES = f"{ROOT_UID}.1.1"


def structure_set(frame_of_reference, series=None):
    reference = item(FrameOfReferenceUID=frame_of_reference)
    if series:
        study = item(RTReferencedSeriesSequence=[item(SeriesInstanceUID=series)])
        reference.RTReferencedStudySequence = [study]
    ds = dataset(Modality="RTSTRUCT", ReferencedFrameOfReferenceSequence=[reference])
    del ds.PixelData
    return ds


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    src = tmp_path_factory.mktemp("labelled") / "src"
    save_series(src / "case1", FrameOfReferenceUID="1.2.1")
    save_series(src / "case2", series=2, FrameOfReferenceUID="1.2.2")
    save(src / "labels/by-series", structure_set("1.2.2", SERIES))
    save(src / "labels/by-frame", structure_set("1.2.2"))
    save(src / "labels/lost", structure_set("1.2.3", "1.2.4"))
    reference = item(ReferencedInstanceSequence=[item(ReferencedSOPInstanceUID=f"{SERIES}.2")])
    seg = dataset(SOPClassUID=uid.SegmentationStorage, Modality="SEG", SeriesInstanceUID="1.2.5")
    seg.ReferencedSeriesSequence = [reference]
    save(src / "labels/seg", seg)
    volume = nibabel.Nifti1Image(np.zeros((2, 2, 2), np.uint8), np.eye(4)).to_bytes()
    save(src / "labels/case2.nii.gz", gzip.compress(volume))
    save(src / "case1/drawn.bin", b"NRRD0004\n")
    save(src / "labels/readme.gz", gzip.compress(b"no labels"))
    return src


def label_rows(index):
    """The format of each label file, and the first source of the stack that it refers to."""
    rows = read_rows(index)
    first = {row["stack"]: row["source"] for row in rows if row["slice"] == "0"}
    labels = (row for row in rows if row["label_format"])
    return {row["source"]: (row["label_format"], first.get(row["refers_to"])) for row in labels}


def test_scan_lists_label_files_and_what_they_refer_to(tree, tmp_path):
    result = run("scan", tree, "--out", tmp_path)
    assert "Label files: RTSTRUCT (3)" in result.stdout + result.stderr
    assert label_rows(tmp_path / "index.csv") == {
        "case1/drawn.bin": ("NRRD", "case1/0.dcm"),
        "labels/by-frame": ("RTSTRUCT", "case2/0.dcm"),
        "labels/by-series": ("RTSTRUCT", "case1/0.dcm"),
        "labels/case2.nii.gz": ("NIfTI", "case2/0.dcm"),
        "labels/lost": ("RTSTRUCT", None),
        "labels/seg": ("SEG", "case1/0.dcm"),
    }


def test_the_references_are_pseudonymised_and_still_found(tree, tmp_path):
    out = tmp_path / "out"
    run("scan", tree, "--out", out, "--privacy", "pseudonymise", "--key-file", tmp_path / "key")
    assert sum(bool(stack) for _, stack in label_rows(out / "index.csv").values()) == 5
    written = b"".join(path.read_bytes() for path in out.rglob("*") if path.is_file())
    assert [secret for secret in (ROOT_UID, '"1.2.2"', "case2") if secret.encode() in written] == []


@pytest.mark.parametrize(("flags", "status"), [((), "ok"), (("--skip", "segmentation"), "skipped")])
def test_a_seg_is_noted_or_skipped(tree, tmp_path, flags, status):
    run("convert", tree, "--out", tmp_path, *flags)
    (row,) = (row for row in read_rows(tmp_path / "manifest.csv") if row["source"] == "labels/seg")
    assert (row["status"], "segmentation" in row["notes"]) == (status, True)
