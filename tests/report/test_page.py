"""The page says what the pick is, what it rests on, and what is missing."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from core.small import network, rows, save_run
from report.pages import AWKWARD, classifier_run, drawn, moments_run, worded
from rules.synthetic import moments

import neural_coherence as nc
from neural_coherence._report.destination import OPENING
from neural_coherence._rules.checkpoints import RULES

pytestmark = pytest.mark.filterwarnings("error")


def test_the_first_screen_has_both_picks_the_stability_and_the_warnings():
    choice = nc.select_checkpoint(classifier_run(6))
    usual, held = choice.source_val, choice.resampled.count(choice.index)
    first = worded(choice).text.partition("The scores and the picks")[0]
    assert choice.index != usual.index and choice.warnings
    for part in (f"Pick Step {choice.step}", f"Source validation Step {usual.step}", choice.path, usual.path):
        assert part in first
    assert f"Unsteady It holds on {held} of 20 halves" in first
    assert all(warning in first for warning in choice.warnings)


@pytest.mark.parametrize(
    ("options", "figure", "role"),
    [
        ({}, "agreement", "This is context: the rule did not use these maps."),
        ({"head": "new"}, "evidence", "The rule reads the map of spread."),
        ({"method": "retention"}, "evidence", "The rule reads the map of spread."),
        ({"method": "paper"}, "divergence", "move in opposite directions."),
        ({"method": "entropy"}, "resamples", "This is context"),
    ],
)
def test_layers_are_evidence_only_where_the_rule_read_them(options, figure, role):
    page = worded(classifier_run(), **options)
    assert figure in page.figures and role in page.text
    assert ("agreement" in page.figures) == (not options)
    assert not ("context: the rule" in page.text and "mattered most" in page.text)


def test_layers_get_no_credit_for_a_pick_that_the_source_made():
    """The peak at step 20 is luck, so a new head does better at the end, in spite of the target."""
    source = moments([0.5] * 8)
    target = moments([[0.5] * 6] * 7 + [[0.51, 0.48, 0.5, 0.5, 0.5, 0.5]])
    scores = [0.3, 0.91, 0.4, 0.6, 0.7, 0.8, 0.85, 0.9]
    text = worded(moments_run(8, 6, source=source, target=target, source_score=scores), head="new").text
    assert "Pick Step 80" in text and "the target counts against this one" in text
    assert "the source score's trend counts for it" in text
    assert "they did not decide" in text and "mattered most" not in text


def test_every_rule_is_explained():
    run = classifier_run(targets={"labelled": (rows(6, seed=1), [0, 0, 1, 1, 2, 2])})
    for method in RULES:
        text = worded(run, method=method).text
        assert f"The rule {method} " in text and "its own score" not in text


def test_a_narrow_sweep_says_how_to_get_the_layers():
    folder = save_run(Path("run"), range(4))
    page = drawn(nc.measure(network(), folder, source=rows(12), target=rows(5, seed=1), only_for="auto"))
    assert list(page.figures) == ["scores", "rules", "evidence", "agreement", "resamples"]
    assert "Not shown: retention, paper, paper-unweighted, abe (it needs the source's moments" in page.text
    assert "without only_for" in page.text and "There is no source score to draw" in page.text


@pytest.mark.parametrize(("count", "advice"), [(1, "Pass 5 or more that differ"), (2, "at least 3 target")])
def test_too_few_examples_are_not_called_steady(count, advice):
    page = worded(classifier_run(count))
    assert "Not cross-checked" in page.text and advice in page.text
    assert "resamples" not in page.figures and ("spread" in page.figures) == (count > 1)


def test_two_checkpoints_of_one_layer_without_scores():
    page = drawn(moments_run(2, 1, source_score=None))
    assert "Last checkpoint Step 20" in page.text and "Source validation" not in page.text
    assert "had no say" in page.text and "last checkpoint" in page.labels("scores")
    assert "Bare moments cannot be resampled" in worded(moments_run()).text


def test_dead_layers_and_scores_that_are_not_finite():
    still = np.zeros((5, 2, 4)) + np.arange(2)[:, None]
    scores = [0.5, np.nan, -np.inf, 0.2, 0.4]
    run = moments_run(5, 2, source=still, target=still, source_score=scores, higher_is_better=False)
    page = drawn(run, method="abe")
    assert "Source validation Step 40" in page.text and "No layer moves" in page.text
    assert "It leaves 1 of the 5 checkpoints out" in page.text
    assert "source score (lower is better)" in page.labels("scores")


def test_several_targets_share_a_page_of_bounded_size():
    run = classifier_run(targets={f"site-{seed}": rows(5, seed=seed) for seed in range(1, 6)})
    page = worded(run)
    for name in run.targets:
        assert f"{name} Step {nc.select_checkpoint(run, target=name).step} Step 5" in page.text
    assert page.text.count("The scores and the picks") == 4 and "--target NAME" in page.text
    assert "site-1" not in worded(run, target="site-5").text


def test_a_large_run_of_pure_noise_stays_small():
    generator, run = np.random.default_rng(0), moments_run(300, 400)
    logits = generator.standard_normal((300, 20, 1000), np.float32)
    groups = {
        "group_sums": np.broadcast_to(generator.random((20, 4)), (300, 400, 20, 4)),
        "group_gram": np.broadcast_to(np.eye(20, dtype=np.float32) / 100, (300, 400, 20, 20)),
    }
    target = replace(run.target_domain, count=20, logits=logits, **groups)
    page = drawn(replace(run, target_domains={"target": target}))
    assert len(page.figures) == 13
    assert Path("report.html").stat().st_size < 500_000  # so four targets fit in 2 MB


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda run: nc.report("run.ncoh", "a.html"), "not a str"),
        (lambda run: nc.report({}, "a.html"), "picks of one kind"),
        (lambda run: nc.report(nc.select_checkpoint(run), "a.html", method="abe"), "made already"),
        (lambda run: nc.report(nc.select_checkpoint(run), "a.html", target="fog"), "no target 'fog'"),
        (lambda run: nc.report(run, "a.html", mean=[0.5]), "without examples"),
        (lambda run: nc.report(run, "a.html", examples=rows(5), size=3), "no option 'size'"),
        (lambda run: nc.report(run, "model.pt"), "must end in .html"),
        (lambda run: nc.report(run, f"{AWKWARD[3]}.html"), "Cannot write"),
        (lambda run: nc.report(run, None), "must be a file name"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(call, cause):
    with pytest.raises(nc.CoherenceError, match=cause):
        call(moments_run())
    assert not list(Path().iterdir())


def test_a_failed_write_leaves_the_old_page(monkeypatch):
    def fill_the_disk(path, content):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    Path("report.html").write_text(OPENING)
    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.raises(nc.CoherenceError, match="No space left"):
        worded(moments_run())
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"report.html": OPENING}
