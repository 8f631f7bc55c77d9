"""`convert` loses no finished work, and no file of the user's, by surprise."""

import os
import re
import shlex
import shutil

import cv2
import h5py
import numpy as np
import pytest
from dicoms import save, save_series, slice_at
from support import contents, modified_times, read_rows, run

import medprep
from medprep.errors import UsageError

SINGLE = {"format": "h5", "h5_layout": "single"}


def reasons(project):
    rows = read_rows(project.out / "manifest.csv")
    return {row["source"]: row["reason"] for row in rows if row["reason"]}


def volumes(project):
    """The number of slices of each volume, and whether it says that it lacks some."""
    found = []
    for path in sorted(project.out.rglob("*.h5")):
        with h5py.File(path) as file:
            found.append((len(file["image"]), bool(file.attrs["incomplete"])))
    return found


def list_of(project, *lines):
    path = project.folder / "list.txt"
    path.write_text("\n".join(lines))
    return path


@pytest.mark.parametrize("settings", [{}, {"window": "brain", "neighbours": [-1, 0, 1]}])
def test_foreign_and_changed_files_fail_their_rows_until_force(project, settings):
    project.convert(**settings)
    theirs = [project.out / f"jpg/a/{n}.dcm.jpg" for n in (1, 2, 9)]
    for path in theirs:
        path.write_text("mine")
    project.change(1)
    os.truncate(project.src / "a/2.dcm", 2000)
    save(project.src / "a/9.dcm", slice_at(9, 9))
    project.convert(**settings)
    assert reasons(project) == {
        "a/1.dcm": "in-the-way",
        "a/2.dcm": "damaged",
        "a/9.dcm": "in-the-way",
    }
    assert [path.read_text() for path in theirs] == ["mine"] * 3
    project.convert(**settings, force=True)
    project.assert_clean(**settings)


def test_a_changed_volume_is_kept_and_its_slices_images_too(project):
    settings = {"format": ["png", "h5"]}
    project.convert(**settings)
    volume = project.out / read_rows(project.out / "manifest.csv")[0]["h5"]
    volume.write_text("mine")
    project.change(0)
    project.convert(**settings)
    assert set(reasons(project).values()) == {"in-the-way"}
    assert volume.read_text() == "mine"
    assert len(list(project.out.glob("png/a/*"))) == 6


@pytest.mark.parametrize("name", ["manifest.csv", "recipe.toml", "dataset.h5"])
def test_a_changed_file_at_the_top_stops_the_run(project, name):
    project.convert(**SINGLE)
    with (project.out / name).open("ab") as file:
        file.write(b"# mine\n")
    before = modified_times(project.out)
    with pytest.raises(UsageError, match=f"{name} was changed"):
        project.convert(**SINGLE, size=8)
    assert modified_times(project.out) == before
    (project.out / name).unlink()
    project.convert(**SINGLE, size=8)
    project.assert_clean(**SINGLE, size=8)


def test_what_was_corrected_after_verify_marked_it_is_kept(project):
    project.convert()
    image = project.out / "jpg/a/0.dcm.jpg"
    image.write_text("damaged")
    assert medprep.verify(project.out / "manifest.csv").failed == 1
    image.write_text("mine")
    project.convert()
    assert image.read_text() == "mine"


def test_after_a_kill_only_what_that_run_wrote_is_taken_for_its_own(project):
    def stop(done, _):
        if (project.out / "jpg/a/0.dcm.jpg").read_bytes() != before:
            raise KeyboardInterrupt

    project.convert()
    before, theirs = (project.out / "jpg/a/0.dcm.jpg").read_bytes(), project.out / "jpg/b/1.dcm.jpg"
    theirs.write_text("mine")
    os.utime(theirs, (1e9, 1e9))
    with pytest.raises(KeyboardInterrupt):
        project.convert(window="lung", progress=stop)
    project.convert(window="bone")
    assert reasons(project) == {"b/1.dcm": "in-the-way"}


@pytest.mark.parametrize(
    "settings", [{"format": ["jpg", "h5", "nifti"]}, SINGLE, {"privacy": "pseudonymise"}]
)
def test_without_its_state_an_output_is_taken_over_as_it_is(project, settings):
    settings = settings | ({"key_file": project.folder / "key"} if "privacy" in settings else {})
    project.convert(**settings)
    shutil.rmtree(project.out / ".medprep")
    assert project.convert(**settings) <= {"manifest.csv"}
    assert medprep.verify(project.out / "manifest.csv").failed == 0


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"input": "png", "format": "jpg"}, "No image"),
        ({"where": "Modality=MR", "size": 8}, "No image"),
        ({"neighbours": [-1, 0, 1]}, "three channels"),
        ({"crop": "boxes.csv", "format": "png"}, "No id"),
        ({"privacy": "pseudonymise", "key_file": "key", "where": "Modality=MR"}, "No image"),
    ],
)
def test_a_refused_run_changes_nothing(project, monkeypatch, settings, cause):
    monkeypatch.chdir(project.folder)
    (project.folder / "boxes.csv").write_text("id,x,y,width,height\nnobody,0,0,4,4\n")
    with pytest.raises(UsageError, match=cause):
        project.convert(**settings)
    assert not project.out.exists()
    project.convert()
    (project.src / "a/0.dcm").write_text("no longer an image")
    before = modified_times(project.out)
    with pytest.raises(UsageError, match=cause):
        project.convert(**settings, prune=True)
    assert modified_times(project.out) == before


@pytest.mark.parametrize("away", [["0.dcm"], [f"{n}.dcm" for n in range(6)]])
@pytest.mark.parametrize("settings", [{}, {"format": ["jpg", "h5"]}, SINGLE])
def test_outputs_stay_while_linked_sources_are_away(project, settings, away):
    mount = project.folder / "mount"
    mount.mkdir()
    for name in away:
        (project.src / "a" / name).rename(mount / name)
        (project.src / "a" / name).symlink_to(mount / name)
    project.convert(**settings)
    mount.rename(project.folder / "unmounted")
    assert project.convert(**settings, prune=True) == {"manifest.csv"}
    assert len(reasons(project)) == (6 if settings else len(away))
    (project.folder / "unmounted").rename(mount)
    assert project.convert(**settings) == {"manifest.csv"}
    project.assert_clean(**settings)


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        ({"limit": 2}, [(2, True)]),
        ({"limit": 6}, [(6, False)]),
        ({"limit": 7}, [(6, False), (1, True)]),
        ({"where": "InstanceNumber<4"}, [(4, True), (2, False)]),
        ({"exclude": "a/3.dcm"}, [(5, True), (2, False)]),
        ({"exclude": "*.txt"}, [(6, False), (2, False)]),
    ],
)
def test_a_part_of_a_stack_is_marked_incomplete(project, selection, expected):
    (project.src / "a/notes.txt").write_text("no slice")
    if "exclude" in selection:
        selection = {"exclude": list_of(project, selection["exclude"])}
    project.convert(format="h5", **selection)
    assert volumes(project) == expected
    noted = [row for row in read_rows(project.out / "manifest.csv") if "incomplete" in row["notes"]]
    assert len(noted) == sum(slices for slices, is_incomplete in expected if is_incomplete)


def test_a_stack_is_whole_without_its_scout(project):
    scout = {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}
    save(
        project.src / "a/s.dcm",
        slice_at(0, 9, ImageOrientationPatient=[1, 0, 0, 0, 0, -1], **scout),
    )
    project.convert(format="h5", skip="localizer")
    assert volumes(project) == [(6, False), (2, False)]


def test_a_volume_goes_when_its_slices_are_in_other_stacks(project):
    project.convert(format="h5", stack_by="file")
    assert len(volumes(project)) == 8
    project.convert(format="h5")
    project.assert_clean(format="h5")


@pytest.mark.parametrize("line", ["P2", "b"])
def test_an_excluded_patient_is_pruned_as_a_dry_run_foretells(project, line):
    settings = {"format": ["jpg", "h5"], "h5_layout": "single", "headers": False}
    project.convert(**settings)
    settings["exclude"] = list_of(project, line)
    project.convert(**settings)
    assert project.convert(**settings, prune=True, dry_run=True) == set()
    foretold = project.summary.details["removed"]
    assert [name.partition("/1.2")[0] for name in foretold] == [
        *("jpg/b/0.dcm.jpg", "jpg/b/1.dcm.jpg", "dataset.h5")
    ]
    project.convert(**settings, prune=True)
    assert project.summary.details["removed"] == foretold
    project.assert_clean(**settings)


def test_the_advice_of_an_error_continues_the_same_job(project):
    (project.folder / "my boxes.csv").write_text("who,x,y,width,height\nP1,2,2,5,5\n")
    list_of(project, "a/0.dcm")
    flags = ["--crop", "my boxes.csv", "--id-column", "who", "--exclude", "list.txt", "--limit", 6]
    assert run("convert", "src", "-o", "out", *flags, cwd=project.folder).returncode == 0
    before = contents(project.out / "jpg")
    refused = run("convert", project.src, "-o", project.out, cwd=project.src)
    advice = re.search("Go on with (.*), or", refused.stderr)[1]
    done = run("convert", project.src, "-o", project.out, *shlex.split(advice), cwd=project.src)
    assert "6 already done" in done.stderr
    assert contents(project.out / "jpg") == before


def test_another_tree_is_refused_and_a_moved_one_with_a_change_resumes(project):
    project.convert()
    first = project.src
    project.src = project.folder / "other"
    save_series(project.src / "b", range(2), series=3)
    with pytest.raises(UsageError, match=r"another tree.*b/0.dcm.*--force"):
        project.convert()
    project.src = first.rename(project.folder / "moved")
    project.change(4)
    assert project.convert() == {"jpg/a/4.dcm.jpg", "manifest.csv"}


def test_trees_without_ids_are_told_apart_by_their_pixels(project):
    for value, name in enumerate(("train", "test")):
        (project.folder / name).mkdir()
        cv2.imwrite(str(project.folder / name / "1.png"), np.full((4, 4), value, np.uint8))
    settings = {"input": "png", "window": "none", "format": "npy"}
    project.src = project.folder / "train"
    project.convert(**settings)
    project.src = shutil.copytree(project.src, project.folder / "copy", copy_function=shutil.copy)
    assert project.convert(**settings) <= {"manifest.csv"}
    project.src = project.folder / "test"
    with pytest.raises(UsageError, match="another tree"):
        project.convert(**settings)
    assert "npy/1.png.npy" in project.convert(**settings, force=True)


def test_an_exact_path_excludes_only_itself_and_a_glob_all_that_it_fits(project):
    for name in ("scan[1]", "scan1", "x[2]/0", "x2/0"):
        save(project.src / f"{name}.dcm", slice_at(0, 0, series=3))
    project.convert(exclude=list_of(project, "scan[1].dcm", "x[2]", "a/[0-1].dcm", "*b/?.d*"))
    assert reasons(project).keys() == {
        *("scan[1].dcm", "x[2]/0.dcm", "a/0.dcm", "a/1.dcm", "b/0.dcm", "b/1.dcm")
    }
