"""Shards and `merge` give the outputs of one run."""

import subprocess

import pytest
from routes import PLAIN, SINGLE, STACKS
from support import MEDPREP, contents, run

import medprep
from medprep.conversion.shards import parse_shard
from medprep.errors import UsageError


@pytest.mark.parametrize(("settings", "indexed"), [(PLAIN, False), (STACKS, False), (SINGLE, True)])
def test_shards(mixed_tree, local, tmp_path, settings, indexed):
    out, index = tmp_path / "out", []
    if indexed:
        medprep.scan(mixed_tree, out=tmp_path / "scan", jobs=1)
        index = ["--index", tmp_path / "scan/index.csv"]
    local(settings)
    recipe = mixed_tree.parent / medprep.Recipe(**settings).fingerprint() / "recipe.toml"
    command = ["convert", mixed_tree, "--out", out, "--recipe", recipe, "-j1", *index, "--shard"]
    if settings is STACKS:  # at the same time
        shards = [subprocess.Popen([*MEDPREP, *command, f"{n}/2", "-q"]) for n in range(2)]
        codes = [shard.wait(60) for shard in shards]
    else:
        codes = [run(*command, f"{n}/2").returncode for n in range(2)]
    assert sorted(codes) == [0, 1]
    assert medprep.merge(mixed_tree, out=out).failed == 1
    assert contents(out) == local(settings)
    assert medprep.convert(mixed_tree, out=out, jobs=1, **settings).unchanged == 19


def test_merge_names_the_shards_that_it_lacks(mixed_tree, tmp_path):
    sizes = []
    for shard, window in (("0/4", "brain"), ("1/4", "lung"), ("3/4", "brain")):
        summary = medprep.convert(mixed_tree, out=tmp_path, shard=shard, window=window, jobs=1)
        sizes.append(summary.ok + summary.skipped + summary.failed)
    assert sizes == [5, 5, 5]
    with pytest.raises(UsageError, match="other settings: shard 1/4; missing: shard 2/4"):
        medprep.merge(mixed_tree, out=tmp_path)
    assert not (tmp_path / "manifest.csv").exists()


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("RANK=2 WORLD_SIZE=8", (2, 8)),
        ("SLURM_PROCID=1 SLURM_NTASKS=4", (1, 4)),
        (
            "SLURM_ARRAY_TASK_ID=5 SLURM_ARRAY_TASK_MIN=1 SLURM_ARRAY_TASK_MAX=5",
            (4, 5),
        ),
        ("SLURM_ARRAY_TASK_ID=1 SLURM_ARRAY_TASK_COUNT=3 SLURM_PROCID=1 SLURM_NTASKS=2", (3, 6)),
    ],
)
def test_shard_auto(variables, expected):
    assert parse_shard("auto", dict(pair.split("=") for pair in variables.split())) == expected
