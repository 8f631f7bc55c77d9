"""The manual's examples run, and its generated page is current."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, SAMPLE_DATA, modified_times, run

ENVIRONMENT = os.environ | {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
}


def blocks(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.M | re.S)
    assert found
    return "".join(found)


@pytest.fixture
def execute(tmp_path):
    shutil.copytree(
        SAMPLE_DATA, tmp_path / "sample_data", ignore=shutil.ignore_patterns("*_images_*", "rle_*")
    )
    return lambda *command: subprocess.run(
        command, cwd=tmp_path, env=ENVIRONMENT, capture_output=True, text=True
    )


@pytest.mark.parametrize(
    "page",
    ["README.md", *(f"docs/{name}.md" for name in ("stacks", "privacy", "recipes", "scaling"))],
)
def test_shell_examples(execute, page):
    done = execute("sh", "-ec", blocks(page, "sh"))
    assert done.returncode == 0, done.stderr


def test_python_examples(execute):
    done = execute(sys.executable, "-c", blocks("docs/python.md", "python"))
    assert done.returncode == 0, done.stderr


def test_the_makefile_rebuilds_only_what_it_must(execute, tmp_path):
    (tmp_path / "Makefile").write_text(blocks("docs/resuming.md", "make"))
    out = tmp_path / "prepared"
    assert execute("make", "-j").returncode == 0
    built = modified_times(out)
    assert out / "report.html" in built
    assert execute("make", "-j").returncode == 0
    assert modified_times(out) == built

    cut = tmp_path / "sample_data/train_images/cut.dcm"
    cut.write_bytes(next(cut.parent.glob("*/1.dcm")).read_bytes()[:-500])
    assert execute("make", "-j").returncode != 0
    assert not (out / "manifest.csv").exists()
    cut.unlink()
    assert execute("make", "-j").returncode == 0
    assert modified_times(out / "jpg").items() <= built.items()


def test_the_reference_is_current():
    generator = runpy.run_path(str(ROOT / "docs/generate.py"))
    assert generator["REFERENCE"].read_text("utf-8").split() == generator["reference"]().split()


def test_links_lead_somewhere():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_help_loads_no_heavy_library():
    imported = run("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "medprep.recipe" in imported
    assert not re.search(r"\| +(numpy|pydicom|cv2|rich|joblib)$", imported, re.M)


def test_shell_completion_offers_flags(execute):
    asked = [
        "_MEDPREP_COMPLETE=complete_bash",
        "COMP_WORDS=medprep convert --neigh",
        "COMP_CWORD=2",
    ]
    assert execute("env", *asked, "medprep").stdout.split() == ["--neighbours"]
