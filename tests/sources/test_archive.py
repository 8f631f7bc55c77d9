"""A zip gives the outputs of its folder."""

import zipfile

import pytest
from routes import PLAIN, SINGLE, STACKS
from support import contents, read_rows

import medprep


@pytest.mark.parametrize(
    ("method", "settings"),
    [(zipfile.ZIP_DEFLATED, STACKS), (zipfile.ZIP_STORED, SINGLE), (zipfile.ZIP_LZMA, PLAIN)],
)
def test_zip(mixed_tree, local, tmp_path, method, settings):
    with zipfile.ZipFile(tmp_path / "src.zip", "w", method) as archive:
        for path in mixed_tree.rglob("*"):
            archive.write(path, path.relative_to(mixed_tree))
    medprep.convert(tmp_path / "src.zip", out=tmp_path / "out", jobs=1, **settings)
    assert contents(tmp_path / "out") == local(settings)


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_zip_members_stay_inside_the_output_and_are_checked(mixed_tree, tmp_path):
    image, path = (mixed_tree / "1/0.dcm").read_bytes(), tmp_path / "deep/odd.zip"
    path.parent.mkdir()
    with zipfile.ZipFile(path, "w") as archive:
        for name in ("../../up", "/root", "C:\\drive", "twice", "twice", "twice/under"):
            archive.writestr(zipfile.ZipInfo(name), image)
        archive.writestr("bomb", image)
        archive.getinfo("bomb").file_size = 1 << 31
        archive.writestr("flipped", image[:-4] + b"good")
    path.write_bytes(path.read_bytes().replace(b"good", b"evil"))
    medprep.convert(path, out=tmp_path / "deep/out", headers=False, jobs=1)
    rows = read_rows(tmp_path / "deep/out/manifest.csv")
    assert {row["source"]: row["reason"] for row in rows if row["reason"]} == {
        "bomb": "too-large",
        "flipped": "damaged",
    }
    assert (
        len(list(tmp_path.rglob("*.jpg"))) == len(list(tmp_path.glob("deep/out/jpg/**/*.jpg"))) == 6
    )


def test_zips_from_powershell_and_unix_keep_their_paths(mixed_tree, tmp_path):
    image, path = (mixed_tree / "1/0.dcm").read_bytes(), tmp_path / "made.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("ct\\p1\\", b"")
        for name in ("ct\\p1\\1", "UTF8/1", "DOS/1", "flaggé/1"):
            archive.writestr(name, image)
    unflagged = path.read_bytes().replace(b"UTF8/", "Zoë/".encode())
    path.write_bytes(unflagged.replace(b"DOS/", "Léa/".encode("cp437")))
    medprep.convert(path, out=tmp_path / "out", jobs=1)
    rows = read_rows(tmp_path / "out/manifest.csv")
    assert [row["source"] for row in rows] == ["Léa/1", "Zoë/1", "ct/p1/1", "flaggé/1"]
