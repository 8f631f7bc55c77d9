"""Zip, shards, object storage and Dask all give the outputs and manifest of a local run."""

import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
import zipfile
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path

import pytest
from dicoms import save, save_series
from support import MEDPREP, contents, read_rows, run, sabotage

import medprep
from medprep.conversion.shards import parse_shard
from medprep.errors import UsageError

PLAIN, STACKS = (
    {"format": ["jpg"]},
    {"format": ["h5", "png"], "window": "brain", "neighbours": [-1, 0, 1]},
)
SECRET = "dummy-secret-key"
SINGLE = {"format": "h5", "h5_layout": "single"}


@pytest.fixture(scope="module")
def src(tmp_path_factory):
    folder = tmp_path_factory.mktemp("routes") / "src"
    for series in range(1, 5):
        save_series(folder / str(series), range(series + 2), series)
    save(folder / "1/cut.dcm", (folder / "1/0.dcm").read_bytes()[:401])
    save(folder / "notes.txt", b"text")
    return folder


@pytest.fixture(scope="module")
def local(src):
    def outputs(settings):
        out = src.parent / medprep.Recipe(**settings).fingerprint()
        medprep.convert(src, out=out, jobs=1, **settings)
        return contents(out)

    return outputs


@pytest.mark.parametrize(
    ("method", "settings"),
    [(zipfile.ZIP_DEFLATED, STACKS), (zipfile.ZIP_STORED, SINGLE), (zipfile.ZIP_LZMA, PLAIN)],
)
def test_zip(src, local, tmp_path, method, settings):
    with zipfile.ZipFile(tmp_path / "src.zip", "w", method) as archive:
        for path in src.rglob("*"):
            archive.write(path, path.relative_to(src))
    medprep.convert(tmp_path / "src.zip", out=tmp_path / "out", jobs=1, **settings)
    assert contents(tmp_path / "out") == local(settings)


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_zip_members_stay_inside_the_output_and_are_checked(src, tmp_path):
    image, path = (src / "1/0.dcm").read_bytes(), tmp_path / "deep/odd.zip"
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


def test_zips_from_powershell_and_unix_keep_their_paths(src, tmp_path):
    image, path = (src / "1/0.dcm").read_bytes(), tmp_path / "made.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("ct\\p1\\", b"")
        for name in ("ct\\p1\\1", "UTF8/1", "DOS/1", "flaggé/1"):
            archive.writestr(name, image)
    unflagged = path.read_bytes().replace(b"UTF8/", "Zoë/".encode())
    path.write_bytes(unflagged.replace(b"DOS/", "Léa/".encode("cp437")))
    medprep.convert(path, out=tmp_path / "out", jobs=1)
    rows = read_rows(tmp_path / "out/manifest.csv")
    assert [row["source"] for row in rows] == ["Léa/1", "Zoë/1", "ct/p1/1", "flaggé/1"]


@pytest.mark.parametrize(("settings", "indexed"), [(PLAIN, False), (STACKS, False), (SINGLE, True)])
def test_shards(src, local, tmp_path, settings, indexed):
    out, index = tmp_path / "out", []
    if indexed:
        medprep.scan(src, out=tmp_path / "scan", jobs=1)
        index = ["--index", tmp_path / "scan/index.csv"]
    local(settings)
    recipe = src.parent / medprep.Recipe(**settings).fingerprint() / "recipe.toml"
    command = ["convert", src, "--out", out, "--recipe", recipe, "-j1", *index, "--shard"]
    if settings is STACKS:  # at the same time
        shards = [subprocess.Popen([*MEDPREP, *command, f"{n}/2", "-q"]) for n in range(2)]
        codes = [shard.wait(60) for shard in shards]
    else:
        codes = [run(*command, f"{n}/2").returncode for n in range(2)]
    assert sorted(codes) == [0, 1]
    assert medprep.merge(src, out=out).failed == 1
    assert contents(out) == local(settings)
    assert medprep.convert(src, out=out, jobs=1, **settings).unchanged == 19


def test_merge_names_the_shards_that_it_lacks(src, tmp_path):
    sizes = []
    for shard, window in (("0/4", "brain"), ("1/4", "lung"), ("3/4", "brain")):
        summary = medprep.convert(src, out=tmp_path, shard=shard, window=window, jobs=1)
        sizes.append(summary.ok + summary.skipped + summary.failed)
    assert sizes == [5, 5, 5]
    with pytest.raises(UsageError, match="other settings: shard 1/4; missing: shard 2/4"):
        medprep.merge(src, out=tmp_path)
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


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def serving(module, *arguments, port=None, **options):
    command = [sys.executable, "-m", module, *map(str, arguments)]
    process = subprocess.Popen(
        command, **{"stderr": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, **options}
    )
    try:
        deadline = time.monotonic() + 60
        while port:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            assert time.monotonic() < deadline
            time.sleep(0.1)
        yield process
    finally:
        process.terminate()
        process.wait(30)


@pytest.fixture
def s3(tmp_path, monkeypatch):
    """A client of an S3 server on this machine, which logs to `requests.log`."""
    import s3fs

    port = free_port()
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    s3fs.S3FileSystem.clear_instance_cache()
    with (
        (tmp_path / "requests.log").open("w") as log,
        serving("busy_s3", port, "/4/0.dcm", port=port, stderr=log, cwd=Path(__file__).parents[1]),
    ):
        yield s3fs.S3FileSystem(endpoint_url=settings["AWS_ENDPOINT_URL"], use_listings_cache=False)
    s3fs.S3FileSystem.clear_instance_cache()


def test_s3(src, local, tmp_path, s3):
    log = tmp_path / "requests.log"
    s3.mkdir("data")
    s3.put(str(src), "data/src", recursive=True)
    for marker in ("src/empty/", "out/", "out/png/"):  # as a console's "Create folder" makes
        s3.call_s3("put_object", Bucket="data", Key=marker, Body=b"")
    assert medprep.convert("s3://data/src", out="s3://data/out", jobs=1, **STACKS).failed == 1
    s3.get("data/out", str(tmp_path / "out"), recursive=True)
    assert contents(tmp_path / "out") == local(STACKS)
    for retried in ("GET /data/src/4/0.dcm", "PUT /data/out/png/4/0.dcm.png"):
        assert re.search(f"{retried} .* 503 ", log.read_text())

    seen = len(log.read_text())
    assert medprep.convert("s3://data/src", out="s3://data/out", jobs=1, **STACKS).unchanged == 19
    assert not any(f"/data/{folder}/4/" in log.read_text()[seen:] for folder in ("src", "out/png"))

    s3.put(shutil.make_archive(tmp_path / "src", "zip", src), "data/src.zip")
    medprep.convert("s3://data/src.zip", out=tmp_path / "unzipped", jobs=1, **PLAIN)
    assert contents(tmp_path / "unzipped") == local(PLAIN)

    s3.pipe("data/taken/jpg/mine.jpg", b"mine")
    for url in ("s3://data/taken", "s3://absent/out", f"s3://dummy:{SECRET}@data/out"):
        refused = run("convert", src, "--out", url)
        assert refused.returncode == 2
        assert SECRET not in refused.stderr


@pytest.mark.parametrize("scheme", ["sftp", "ftp", "http", "simplecache::https"])
def test_urls_that_cannot_work_are_refused_by_name(src, tmp_path, scheme):
    url = f"{scheme}://127.0.0.1:{free_port()}/ct"
    for given, out in ((url, tmp_path), (f"{url}.zip", tmp_path), (src, url)):
        done = run("convert", given, "--out", out)
        assert done.returncode == 2
        assert f"does not read or write {scheme.rpartition(':')[2]}://" in done.stderr


def test_dask(src, local, tmp_path):
    """One cluster serves every scene, since it takes seconds to start."""
    port = free_port()
    address = f"tcp://127.0.0.1:{port}"
    quiet = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = ["worker", address, "--nthreads", 1, "--no-nanny", *quiet]
    shutil.copytree(src / "2", tmp_path / "own/2")
    save(tmp_path / "old/medprep/__init__.py", b"__version__ = '0.0.0'")
    old = os.environ | {"PYTHONPATH": str(tmp_path / "old"), "PYTHONSAFEPATH": "1"}

    with ExitStack() as running:
        scheduler = running.enter_context(
            serving("dask", "scheduler", "--port", port, *quiet, port=port)
        )
        with serving("dask", *worker, env=old), pytest.raises(UsageError, match=r"medprep 0\.0\.0"):
            medprep.convert(src, out=tmp_path / "refused", scheduler=address)
        assert not (tmp_path / "refused/jpg").exists()

        doomed = sabotage(tmp_path, "own/2/1.dcm", "kill parent")
        first = running.enter_context(serving("dask", *worker, env=doomed))
        medprep.convert(src, out=tmp_path / "stacks", scheduler=address, **STACKS)
        assert contents(tmp_path / "stacks") == local(STACKS)
        # In a worker, this path is its own working directory's, where there is no such folder.
        with pytest.raises(UsageError, match="cannot see the output"), chdir(tmp_path):
            medprep.convert(src, out="/proc/self/cwd/unseen", scheduler=address)

        def replace_the_worker():
            first.wait(60)
            crashing = sabotage(tmp_path, "own/2/2.dcm", "segfault")
            running.enter_context(serving("dask", *worker, env=crashing))

        (replacing := threading.Thread(target=replace_the_worker)).start()
        summary = medprep.convert(tmp_path / "own", scheduler=address)
        replacing.join()
        failed = [(one.code, one.example) for one in summary.findings if one.kind == "failed"]
        assert (first.returncode, summary.ok, failed) == (-9, 3, [("crashed", "2/2.dcm")])

        shutil.copytree(src / "1", tmp_path / "last/own/2")
        (tmp_path / "struck").unlink()
        command = [*MEDPREP, "convert", tmp_path / "last", "--scheduler", address]
        cut_off = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        while cut_off.poll() is None and not (tmp_path / "struck").exists():
            time.sleep(0.02)
        scheduler.kill()
        said = cut_off.communicate(timeout=60)[1]
        assert said == "Error: Lost the Dask scheduler. Run again to go on.\n"
