"""The figures show the numbers that decided."""

import matplotlib
import numpy as np
import pytest
from choosing_data.worlds import CANDIDATES, Counted, near
from report.pages import classifier_run, drawn, moments_run

import neural_coherence as nc
from neural_coherence._report.checkpoints.moment_paths import MomentPaths
from neural_coherence._rules.checkpoints import RULES

pytestmark = pytest.mark.filterwarnings("error")


def curves(axes, count):
    return [line.get_ydata() for line in axes.lines if len(line.get_ydata()) == count]


def test_a_classifiers_figures_hold_its_scores_picks_and_moments():
    choice = nc.select_checkpoint(run := classifier_run(9))
    figures = nc.figures(choice)
    shown = [curves(axes, len(run))[0] for axes in figures["scores"].axes]
    np.testing.assert_array_equal(shown, [run.source_score, choice.scores])

    axes = figures["rules"].axes[0]
    picks = {
        t.get_text(): x
        for t, (x, _) in zip(axes.get_yticklabels(), axes.collections[0].get_offsets(), strict=True)
    }
    assert picks == {method: nc.select_checkpoint(run, method).step for method in list(RULES)[:10]}

    source, target = curves(figures["evidence"].axes[0], len(run))
    np.testing.assert_allclose(source + target, choice.scores - choice.scores[run.source_best], atol=1e-12)
    agreement = figures["agreement"].axes[0].images[0].get_array().mean(0)
    gained = agreement - agreement[run.source_best]
    np.testing.assert_allclose(gained / np.ptp(gained), target / np.ptp(target), atol=1e-3)

    dots = figures["resamples"].axes[0].collections[0].get_offsets()
    assert list(dots[:, 0]) == list(run.steps[list(choice.resampled)])

    layer = run.layers.index(next(iter(choice.layers)))
    for moment, axes in enumerate(figures["moments-1"].axes):
        np.testing.assert_array_equal(
            curves(axes, len(run)), [run.source[:, layer, moment], run.target[:, layer, moment]]
        )


def test_the_direction_turns_where_the_target_does():
    time = np.arange(40.0)
    source = np.ones((40, 3, 4)) * (1 + time)[:, None, None]
    target = source + 5
    target[:, 1] = (1 + np.minimum(time, 40 - time))[:, None]
    source[:, 2] = target[:, 2] = 0.3
    courses = MomentPaths(moments_run(40, 3, source=source, target=target))
    assert (courses.direction[:, 0] > 0.9).all() and np.isnan(courses.direction[:, 2]).all()
    assert (courses.direction[:19, 1] > 0.9).all() and (courses.direction[22:, 1] < -0.5).all()
    assert courses.least_coherent() == [1, 0]


def test_figures_neither_take_nor_change_the_users_settings():
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "black"}):
        before = dict(matplotlib.rcParams)
        figures = nc.figures(moments_run(width=1, steps=2 ** np.arange(8)))
        assert dict(matplotlib.rcParams) == before
    figure = figures["scores"]
    assert figure.canvas.manager is None and figure.axes[0].get_facecolor() == (1, 1, 1, 1)
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert {label.get_text() for label in figure.axes[1].get_xticklabels()} == {"", "1", "4", "16", "64"}


def test_figures_need_one_target():
    run = moments_run()
    with pytest.raises(nc.CoherenceError, match="one of: fog, rain"):
        nc.figures(moments_run(target={"fog": run.target, "rain": run.source}))


def test_the_nearest_dataset_is_explained_without_further_training():
    pick = nc.select_dataset(train := Counted(), CANDIDATES, target=near("high"), log=None)
    page, distances = drawn(pick), nc.figures(pick)["distances"].axes[0].images[0].get_array().mean(1)
    np.testing.assert_allclose(distances[1:] - distances[0], [one.margin for one in pick.comparisons])
    assert "Pick high" in page.text and "--method paper" in page.text and len(train.calls) == 3


def test_a_tournament_shows_each_of_its_lines():
    pick = nc.select_dataset(train := Counted(), CANDIDATES, target=near("mid"), method="pearson", log=None)
    figures = nc.figures(pick)
    assert list(figures) == ["ranking", "layers-2", "line-2", "layers-1", "line-1"] and len(train.calls) == 9
    for number, one in enumerate(pick.comparisons, 1):
        sides = [patch.get_data().values for patch in figures[f"layers-{number}"].axes[0].patches]
        assert sum(sides).mean() == pytest.approx(one.margin)
        lines = figures[f"line-{number}"].axes[0].lines
        assert [list(line.get_xdata()) for line in lines] == [[0, 0.25, 0.5, 0.75, 1]] * 3
