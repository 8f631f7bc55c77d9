"""A second run does only what is left, and ends where a clean run would."""

import shutil

import h5py
import numpy as np
import pytest
from dicoms import anatomy, dataset, save, slice_at
from support import contents, modified_times, read_rows

import medprep
from medprep.errors import UsageError


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"format": ["h5", "png"], "depth": 3},
        {"format": "h5", "h5_layout": "single"},
        {"limit": 3},
    ],
)
def test_a_second_run_touches_nothing_even_after_a_move(project, settings):
    project.convert(**settings)
    project.src = project.src.rename(project.folder / "moved-src")
    project.out = project.out.rename(project.folder / "moved-out")
    assert project.convert(**settings) == set()
    before = modified_times(project.out)
    project.convert(**settings)
    assert modified_times(project.out) == before


def test_only_what_is_missing_or_changed_is_redone(project):
    project.convert()
    (project.out / "manifest.csv").unlink()
    assert project.convert() == {"manifest.csv"}
    (project.out / "jpg/a/1.dcm.jpg").unlink()
    project.change(4)
    assert project.convert() == {"jpg/a/1.dcm.jpg", "jpg/a/4.dcm.jpg", "manifest.csv"}
    assert project.summary.details["redone"] == {
        "the source changed": 1,
        "an output is missing or failed `verify`": 1,
    }
    project.assert_clean()


def test_a_setting_redoes_only_the_outputs_that_it_reaches(project):
    def folders(names):
        return {name.partition("/")[0] for name in names if "/" in name}

    project.convert()
    assert folders(project.convert(format=["jpg", "h5"])) == {"h5"}
    assert folders(project.convert(format=["jpg", "h5"], quality=80)) == {"jpg"}
    assert folders(project.convert(format=["jpg", "h5"], quality=80, privacy="keep")) == {"json"}
    assert project.convert(recipe=project.out / "recipe.toml") == set()


def test_a_forgotten_flag_overwrites_nothing(project):
    project.convert(window="lung")
    with pytest.raises(UsageError, match=r"--recipe .*recipe.toml.*--force"):
        project.convert()
    project.convert(force=True)
    project.assert_clean()


def test_a_changed_slice_redoes_its_neighbours_alone(project):
    settings = {"window": "brain", "neighbours": [-1, 0, 1], "headers": False}
    project.convert(**settings)
    project.change(2)
    assert project.convert(**settings) == {
        *(f"jpg/a/{n}.dcm.jpg" for n in (1, 2, 3)),
        "manifest.csv",
    }
    (project.src / "a/5.dcm").unlink()
    assert project.convert(**settings, prune=True) == {"jpg/a/4.dcm.jpg", "manifest.csv"}
    project.assert_clean(**settings)


def test_every_slice_is_redone_when_one_file_moves_the_box_of_the_body(project):
    def put(number, right):
        hu = np.full((64, 64), -1000, np.int16)
        hu[16:40, 16:right] = 40 + number
        save(project.src / f"a/{number}.dcm", slice_at(number, number, pixels=hu))

    def widths():
        return [np.load(project.out / f"npy/a/{n}.dcm.npy").shape[1] for n in range(6)]

    settings = {"crop": "body", "format": "npy", "window": "none", "headers": False}
    for number in range(6):
        put(number, right=40)
    project.convert(**settings)
    assert widths() == [26] * 6  # 24, and its margins
    put(2, right=56)
    assert project.convert(**settings) == {
        *(f"npy/a/{n}.dcm.npy" for n in range(6)),
        "manifest.csv",
    }
    assert widths() == [44] * 6  # 40, and its margins
    project.assert_clean(**settings)


def test_a_changed_box_redoes_its_image_alone(project):
    table = project.folder / "boxes.csv"
    for width in (10, 12):
        table.write_text(f"id,x,y,width,height\na/0.dcm,0,0,{width},9\na/1.dcm,0,0,9,9\n")
        written = project.convert(crop=table)
    assert written == {"jpg/a/0.dcm.jpg", "manifest.csv"}


def test_the_single_hdf5_file_follows_changes_and_prunes(project):
    settings = {"format": "h5", "h5_layout": "single"}
    project.convert(**settings)
    project.change(0)
    project.convert(**settings)
    project.assert_clean(**settings)
    (project.out / "dataset.h5").unlink()
    project.convert(**settings)
    shutil.rmtree(project.src / "b")
    for prune, studies in ((False, 2), (True, 1)):
        project.convert(**settings, prune=prune)
        with h5py.File(project.out / "dataset.h5") as file:
            assert len(file) == studies


@pytest.mark.parametrize("format", ["jpg", "h5"])
def test_a_source_that_breaks_loses_its_outputs_and_is_tried_until_it_is_mended(project, format):
    project.convert(format=format)
    path = project.src / "a/3.dcm"
    whole = path.read_bytes()
    path.write_bytes(whole[:-9])
    project.convert(format=format)
    assert not list(project.out.glob("*/a/3.dcm.*"))
    assert project.convert(format=format) == set()
    assert project.summary.details["redone"] == {"it failed before": 1}
    path.write_bytes(whole)
    project.convert(format=format)
    project.assert_clean(format=format)


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-700], lambda data: data[:-700] + bytes(700), lambda data: b""]
)
def test_torn_state_costs_only_work(project, damage):
    project.convert()
    for segment in project.out.glob(".medprep/convert/*"):
        segment.write_bytes(damage(segment.read_bytes()))
    project.convert()
    assert project.convert() == set()
    project.assert_clean()


def test_deleted_state_costs_only_work_and_newer_state_is_refused(project):
    project.convert()
    shutil.rmtree(project.out / ".medprep")
    project.convert()
    (project.out / ".medprep/convert/00000009--000001.log").write_text("medprep-journal 99\n")
    with pytest.raises(UsageError, match="newer medprep"):
        project.convert()


def test_prune_removes_only_its_own_orphans(project):
    project.convert(format=["jpg", "png"])
    (project.out / "jpg/b/mine.jpg").write_text("mine")
    (project.out / "jpg/b/1.dcm.jpg").write_text("edited")
    shutil.rmtree(project.src / "b")
    project.convert(format="jpg", limit=1)
    assert len(list(project.out.glob("png/*/*"))) == 8
    project.convert(format="jpg", limit=1, prune=True)
    kept = {name for name in contents(project.out) if name.startswith(("jpg", "png"))}
    assert kept == {*(f"jpg/a/{n}.dcm.jpg" for n in range(6)), "jpg/b/mine.jpg", "jpg/b/1.dcm.jpg"}


@pytest.mark.parametrize(
    ("settings", "column"),
    [({}, "jpg"), ({"format": "h5"}, "h5"), ({"format": "h5", "h5_layout": "single"}, "h5")],
)
def test_what_verify_finds_is_redone(project, settings, column):
    project.convert(**settings)
    manifest = project.out / "manifest.csv"
    assert medprep.verify(manifest, jobs=1).failed == 0
    victim = read_rows(manifest)[0][column]
    data = (project.out / victim).read_bytes()
    (project.out / victim).write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    (finding,) = medprep.verify(manifest, jobs=1).findings
    assert (finding.code, finding.example) == ("changed", victim)
    assert project.convert(**settings) == {victim, "manifest.csv"}
    assert (project.out / victim).read_bytes() == data


def test_prune_spares_what_is_behind_a_link_that_leads_nowhere_for_now(project):
    elsewhere = (project.src / "b").rename(project.folder / "mount")
    (project.src / "b").symlink_to(elsewhere)
    settings = {"format": ["jpg", "h5"]}
    project.convert(**settings)
    elsewhere.rename(project.folder / "unmounted")
    project.convert(**settings, prune=True)
    (project.folder / "unmounted").rename(elsewhere)
    assert project.convert(**settings) == {"manifest.csv"}
    project.assert_clean(**settings)


def test_a_new_file_named_like_a_frame_takes_no_other_files_output(project):
    save(project.src / "cine", dataset(np.stack([anatomy(seed=1), anatomy(seed=2)])))
    project.convert()
    save(project.src / "cine.0001", slice_at(0, 0, series=3))
    project.convert()
    project.assert_clean()


def test_a_killed_run_leaves_no_litter_at_the_top(project):
    project.convert()
    (project.out / ".medprep-convert2d0680.0of2-1-1.tmp").write_text("half a manifest")
    assert project.convert() == set()
    project.assert_clean()


def test_merge_refuses_stacks_that_have_lost_a_file_and_shards_with_other_boxes(project):
    table = project.folder / "boxes.csv"
    for number in range(2):
        table.write_text(f"id,x,y,width,height\nP2,0,0,{9 + number},9\n")
        project.convert(format="h5", crop=table, shard=f"{number}/2")
    with pytest.raises(UsageError, match="other settings"):
        medprep.merge(project.src, out=project.out)
    project.convert(format="h5", crop=table, shard="0/2")
    (project.src / "a/2.dcm").unlink()
    with pytest.raises(UsageError, match="removed or changed"):
        medprep.merge(project.src, out=project.out)


def test_no_original_joins_a_pseudonymised_output_unnoticed(project, caplog):
    key = project.folder / "key"
    medprep.scan(project.src, out=project.out, jobs=1)
    project.convert(privacy="pseudonymise", key_file=key, where="PatientID=P1")
    assert ".medprep/scan" in caplog.text
    with pytest.raises(UsageError, match="are pseudonymised"):
        medprep.scan(project.src, out=project.out, jobs=1)
    project.convert(recipe=project.out / "recipe.toml", key_file=key)
    assert "withholds a --where" in caplog.text
    shutil.rmtree(project.out / ".medprep")
    with pytest.raises(UsageError, match="are pseudonymised"):
        project.convert(format="png")
    with pytest.raises(UsageError, match="another key"):
        project.convert(privacy="pseudonymise", key_file=project.folder / "other-key")


def test_a_change_to_pseudonyms_leaves_no_empty_folder_and_is_foreseen_by_a_dry_run(project):
    project.convert()
    (project.out / "jpg/SECRET/series").mkdir(parents=True)
    settings = {"privacy": "pseudonymise", "key_file": project.folder / "key"}
    with pytest.raises(UsageError, match="must not mix"):
        project.convert(**settings, dry_run=True)
    assert project.convert(**settings, dry_run=True, prune=True) == set()
    assert (project.out / "jpg/a/0.dcm.jpg").exists()
    project.convert(**settings, prune=True)
    assert not (project.out / "jpg/SECRET").exists()


def test_scan_forgets_a_tag_that_is_no_longer_asked_for(project):
    save(project.src / "named.dcm", slice_at(0, 0, series=3, PatientName="Doe^Jane"))
    for tags in (["PatientName"], []):
        medprep.scan(project.src, out=project.out, tag=tags, jobs=1)
    assert not any(b"Jane" in path.read_bytes() for path in modified_times(project.out))
