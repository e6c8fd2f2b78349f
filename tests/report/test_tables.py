"""Results in a terminal, a notebook and a spreadsheet."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
from choosing_data.worlds import CANDIDATES, near, network
from core.small import rows
from report.pages import AWKWARD, Page, awkward_run, classifier_run, moments_run

import neural_coherence as nc


def awkward_pick():
    candidates = dict(zip([AWKWARD[0], *AWKWARD[4:]], CANDIDATES.values(), strict=True))
    return nc.select_dataset(
        {name: network() for name in candidates}, candidates, target=near("mid"), log=None
    )


def test_a_selection_has_a_row_for_each_checkpoint():
    choice = nc.select_checkpoint(classifier_run(), "entropy")
    frame = pd.DataFrame(choice.to_table())
    assert tuple(frame.sort_values("rank").index) == choice.ranking
    assert frame.path[choice.index] == choice.path and frame.resampled.sum() == len(choice.resampled)
    assert list(frame.score.isna()) == list(np.isinf(choice.scores))
    choice.to_table().to_csv("tables/choice.csv")
    pd.testing.assert_frame_equal(pd.read_csv("tables/choice.csv"), frame)


def test_trajectories_have_a_row_for_each_target_domain_checkpoint_and_layer():
    run = classifier_run(targets={"fog": rows(3, seed=1), "rain": rows(7, seed=2)})
    frame = pd.DataFrame(run.to_table()).set_index(["target", "domain", "step", "layer"])
    assert frame.shape == (2 * 2 * 6 * 4, 4) and frame.index.is_unique
    np.testing.assert_array_equal(frame.loc["rain", "source", 4, run.layers[2]], run["rain"].source[4, 2])
    np.testing.assert_array_equal(frame.loc["fog", "target", 1, run.layers[3]], run["fog"].target[1, 3])


def test_a_choice_of_dataset_has_a_row_for_each_candidate():
    table = (pick := awkward_pick()).to_table()
    assert tuple(table["name"]) == pick.ranking and table["lost_to"] == [None, pick.name, pick.name]
    assert table["margin"][1:] == [one.margin for one in pick.comparisons]


def test_no_name_becomes_a_formula_and_no_number_becomes_text():
    names = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "a\r=1", 'b",=1', "c;=1", "\udc80"]
    run = moments_run(2, len(names), layers=names)
    frame = pd.read_csv(io.StringIO(run.to_table().to_csv("run.csv")))
    assert list(frame.layer[: len(names)]) == [
        *("'=1+1", "'+1", "'-1", "'@SUM(A1)", "' =1"),
        *(r"\t=1", r"a\r=1", 'b",=1', "c;=1", r"\udc80"),
    ]
    assert frame.m1.dtype == float and frame.m1.min() < 0


def test_a_name_cannot_fake_a_row_or_steer_the_terminal():
    run = awkward_run()
    for result in (nc.select_checkpoint(run), awkward_pick()):
        lines = str(result).split("\n")
        assert sum(line.startswith("Pick") for line in lines) == 1
        assert all(map(str.isprintable, lines)) and r"one\nPick" in str(result)
    assert repr(moments_run(width=6, target={AWKWARD[4]: moments_run(width=6).target})).isprintable()


def test_a_notebook_gets_the_names_as_text():
    run = awkward_run()
    for result in (run, run.to_table(), nc.select_checkpoint(run), awkward_pick()):
        Path("cell.html").write_text(result._repr_html_())
        page = Page("cell.html")
        assert (
            set(page.tags) <= {"table", "thead", "tbody", "tr", "th", "td", "p"} and AWKWARD[0] in page.text
        )
