"""Zip, shards, object storage and Dask all give the outputs and manifest of a local run."""

import os
import re
import shutil
import socket
import subprocess
import sys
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


@pytest.mark.parametrize(("settings", "indexed"), [(PLAIN, False), (STACKS, False), (SINGLE, True)])
def test_shards(src, local, tmp_path, settings, indexed):
    out, index = tmp_path / "out", []
    if indexed:
        medprep.scan(src, out=tmp_path / "scan", jobs=1)
        index = ["--index", tmp_path / "scan/index.csv"]
    local(settings)
    recipe = src.parent / medprep.Recipe(**settings).fingerprint() / "recipe.toml"
    command = [
        *MEDPREP,
        "convert",
        src,
        "--out",
        out,
        "--recipe",
        recipe,
        "-q",
        "-j1",
        *index,
        "--shard",
    ]
    shards = [subprocess.Popen([*command, f"{n}/2"], stderr=subprocess.DEVNULL) for n in range(2)]
    assert sorted(shard.wait(60) for shard in shards) == [0, 1]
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


def test_s3(src, local, tmp_path):
    import s3fs

    port, secret, log = free_port(), "dummy-secret-key", tmp_path / "requests.log"
    endpoint = f"http://127.0.0.1:{port}"
    environment = os.environ | {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
    }
    with (
        log.open("w") as requests,
        serving(
            "busy_s3", port, "/4/0.dcm", port=port, stderr=requests, cwd=Path(__file__).parents[1]
        ),
    ):
        s3 = s3fs.S3FileSystem(
            key="dummy", secret=secret, endpoint_url=endpoint, use_listings_cache=False
        )
        s3.mkdir("data")
        s3.put(str(src), "data/src", recursive=True)
        flags = ["-f", "h5", "-f", "png", "-w", "brain", "--neighbours=-1,0,1", "-j1"]
        command = ["convert", "s3://data/src", "--out", "s3://data/out", *flags]
        assert run(*command, env=environment).returncode == 1
        s3.get("data/out", str(tmp_path / "out"), recursive=True)
        assert contents(tmp_path / "out") == local(STACKS)
        for retried in ("GET /data/src/4/0.dcm", "PUT /data/out/png/4/0.dcm.png"):
            assert re.search(f"{retried} .* 503 ", log.read_text())

        seen = len(log.read_text())
        assert "19 already done" in run(*command, env=environment).stderr
        assert not any(
            f"/data/{folder}/4/" in log.read_text()[seen:] for folder in ("src", "out/png")
        )

        s3.pipe({f"data/many/{n}": b"" for n in range(1001)})
        (tmp_path / "all").write_text("*")
        flags = ["--exclude", tmp_path / "all", "--out", tmp_path / "many"]
        assert "1,001 excluded" in run("convert", "s3://data/many", *flags, env=environment).stderr

        for url in ("s3://absent/out", f"s3://dummy:{secret}@data/out"):
            refused = run("convert", src, "--out", url, env=environment)
            assert refused.returncode == 2
            assert secret not in refused.stderr


@contextmanager
def cluster(environment=None, nanny=True):
    port = free_port()
    quiet = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    address = f"tcp://127.0.0.1:{port}"
    with ExitStack() as running:
        running.enter_context(serving("dask", "scheduler", "--port", port, *quiet, port=port))
        worker = ["worker", address, "--nthreads", 2, "--nanny" if nanny else "--no-nanny", *quiet]
        running.enter_context(serving("dask", *worker, env=environment))
        yield address


def test_dask(src, local, tmp_path):
    with cluster(sabotage(tmp_path, "own/2/1.dcm", "segfault")) as address:
        for name, settings in (("plain", PLAIN), ("stacks", STACKS)):
            medprep.convert(src, out=tmp_path / name, scheduler=address, **settings)
            assert contents(tmp_path / name) == local(settings)
        shutil.copytree(src / "2", tmp_path / "own/2")
        summary = medprep.convert(tmp_path / "own", scheduler=address)
        assert (summary.ok, summary.findings[0].code, summary.findings[0].example) == (
            3,
            "crashed",
            "2/1.dcm",
        )
        # In a worker, this path is its own working directory's, where there is no such folder.
        with pytest.raises(UsageError, match="cannot see the output"), chdir(tmp_path):
            medprep.convert(src, out="/proc/self/cwd/unseen", scheduler=address)


def test_a_killed_dask_worker_costs_no_file(src, local, tmp_path):
    with cluster(sabotage(tmp_path, "src/3/1.dcm", "kill parent")) as address:
        process = subprocess.Popen(
            [*MEDPREP, "convert", src, "-o", tmp_path / "out", "--scheduler", address],
            stderr=subprocess.DEVNULL,
        )
        while process.poll() is None and not (tmp_path / "struck").exists():
            time.sleep(0.02)
        (tmp_path / "truce").touch()
        process.wait(90)
    assert (tmp_path / "struck").exists()
    assert contents(tmp_path / "out") == local(PLAIN)


def test_a_dask_worker_with_another_version_is_refused_before_any_work(src, tmp_path):
    save(tmp_path / "old/medprep/__init__.py", b"__version__ = '0.0.0'")
    with cluster(
        os.environ | {"PYTHONPATH": str(tmp_path / "old"), "PYTHONSAFEPATH": "1"}, nanny=False
    ) as address:
        done = run("convert", src, "--out", tmp_path / "out", "--scheduler", address)
    assert (done.returncode, "has medprep 0.0.0" in done.stderr) == (2, True)
    assert not (tmp_path / "out/jpg").exists()


def test_the_base_path_imports_no_extra(src, tmp_path):
    code = (
        "import sys, medprep; medprep.convert(sys.argv[1], out=sys.argv[2], jobs=1);"
        "print({'distributed', 'fsspec', 'nibabel', 'pyarrow', 'cv2', 'pydicom'} & {*sys.modules})"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, src, tmp_path], capture_output=True, text=True
    )
    assert done.stdout == "set()\n"
