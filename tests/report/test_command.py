import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from core.small import FACTORY, counting, rows, save_run
from report.pages import Page, undrawn

GIVEN = ["--model", "model.py:build", "--source", "source.npy", "--target", "target.npy"]
DATA = ["a=source.npy", "b=other.npy", "--target", "target.npy", "--model", "model.py:build"]
TRAINED = ["--trained", "a=run/epoch-0.pt", "b=run/epoch-1.pt"]
FIRST_EXAMPLE = f"#1 {rows(5, seed=1)[0, 0] + 1:.3g} "


@pytest.fixture(autouse=True)
def project(isolated):
    save_run(Path("run"), range(4))
    Path("model.py").write_text(FACTORY)
    for name, values in {
        "source": rows(12),
        "target": rows(5, seed=1) + 1,
        "other": rows(12, seed=2) + 1,
    }.items():
        np.save(f"{name}.npy", values.numpy())
    with undrawn():
        yield


def test_select_measures_the_source_for_its_report(ncoh):
    plain = json.loads(ncoh("select", "run", *GIVEN, "--json"))
    answer = json.loads(ncoh("select", "run", *GIVEN, "--json", "--report", "pages/why.html"))
    page = Page("pages/why.html")
    assert (answer["report"], answer["path"]) == ("pages/why.html", plain["path"])
    assert plain["path"] in page.text and "direction" in page.figures and FIRST_EXAMPLE not in page.text


def test_examples_reach_the_page_and_never_the_result(ncoh):
    ncoh("measure", "run", *GIVEN)
    with counting() as measured:
        out = ncoh("report", "run", *GIVEN, "--store", "run.ncoh", "--show-examples")
    assert out.endswith("Report     run.html\n") and len(measured) == 1
    assert FIRST_EXAMPLE in Page("run.html").text
    assert np.load("target.npy")[0].tobytes() not in Path("run.ncoh").read_bytes()
    assert "holds no examples" in ncoh("report", "run.ncoh", "--show-examples", status=2)


def test_select_data_writes_a_report(ncoh):
    out = ncoh("select-data", *DATA, *TRAINED, "--report", "data.html", "--show-examples")
    text = Page("data.html").text
    assert out.startswith("Pick       b") and "Pick b" in text and FIRST_EXAMPLE in text


@pytest.mark.parametrize("command", [["select", "run", *GIVEN], ["select-data", *DATA, *TRAINED]])
@pytest.mark.parametrize(
    ("option", "cause"),
    [
        (["--report", "model.py"], "must end in .html"),
        (["--report", "model.py/page.html"], "Cannot write"),
        (["--report", "folder.html"], "not a file"),
        (["--show-examples"], "Pass --report"),
    ],
)
def test_the_path_is_checked_before_anything_is_measured(ncoh, command, option, cause):
    Path("folder.html").mkdir()
    with counting() as measured:
        assert cause in ncoh(*command, *option, status=2)
    assert not measured and Path("model.py").read_text() == FACTORY


def test_only_a_report_is_replaced_and_unasked_only_that_of_the_same_run(ncoh):
    ncoh("measure", "run", *GIVEN)
    Path("run.html").write_text("<!doctype html>\nnotes")
    for named in ([], ["-o", "run.html"]):
        assert "is no report" in ncoh("report", "run.ncoh", *named, status=2)
    assert Path("run.html").read_text().endswith("notes")
    Path("run.html").unlink()
    ncoh("report", "run.ncoh")
    ncoh("report", "run.ncoh", "--method", "last")
    shutil.copytree("run", "other/run")
    assert "another run" in ncoh("report", "other/run", *GIVEN, status=2)
    assert "The rule last took the last checkpoint" in Page("run.html").text


def test_only_a_report_imports_matplotlib_and_it_imports_no_torch(ncoh):
    ncoh("measure", "run", *GIVEN, "--include", "3")
    script = (
        "import sys; from neural_coherence._cli import main\n"
        "assert all(main(line.split()) == 0 for line in ('--help', 'report --help', 'select run.ncoh'))\n"
        "assert not {'matplotlib', 'jinja2'} & set(sys.modules)\n"
        "assert main(['report', 'run.ncoh']) == 0\n"
        "assert not {'torch', 'matplotlib.pyplot'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    assert "What each rule picks" in Page("run.html").labels("rules")
