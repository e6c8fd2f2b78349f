import json

import pytest
import torch
from choosing_data.worlds import CANDIDATES, LEVELS, Counted, examples, near, network, train
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch import nn

import neural_coherence as nc
from neural_coherence._results.notes import Kind


@pytest.mark.parametrize("name", LEVELS)
def test_the_default_picks_the_dataset_that_the_target_comes_from(name):
    pick = nc.select_dataset(train, CANDIDATES, target=near(name))
    assert pick.name == name
    assert sorted(pick.ranking) == sorted(LEVELS)
    assert [one.loser for one in pick.comparisons] == list(pick.ranking[1:])
    assert all(one.margin > 0 for one in pick.comparisons)


def test_a_clear_pick_is_stable_and_needs_no_mixing():
    pick = nc.select_dataset(train, CANDIDATES, target=near("high"))
    assert pick.stability == 1
    assert pick.mixture["high"] > 0.8
    assert not pick.warnings


@pytest.mark.parametrize("method", ["paper", "pearson"])
@pytest.mark.parametrize("name", ["low", "high"])
def test_a_tournament_prefers_the_more_coherent_dataset(method, name):
    pick = nc.select_dataset(train, CANDIDATES, target=near(name), method=method)
    assert pick.name == name
    assert [one.loser for one in pick.comparisons] == [{"low": "high", "high": "low"}[name], "mid"]


@pytest.mark.parametrize(("method", "count"), [("auto", 3), ("paper", 9)])
def test_the_number_of_trainings_is_said_first_and_is_true(method, count):
    counted, lines = Counted(), []
    nc.select_dataset(
        counted,
        CANDIDATES,
        target=near("low"),
        method=method,
        log=lambda x: lines.append((x, len(counted.calls))),
    )
    assert lines[0] == (f"The rule {method} takes {count} trainings.", 0)
    assert len(counted.calls) == len({tuple(call.items()) for call in counted.calls}) == count
    assert all(sum(call.values()) == 1 for call in counted.calls)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.permutations(list(LEVELS)), st.floats(-3, 3), st.sampled_from(["auto", "paper", "pearson"]))
def test_the_order_of_the_candidates_does_not_matter(order, level, method):
    def result(names):
        candidates = {name: CANDIDATES[name] for name in names}
        return nc.select_dataset(train, candidates, target=examples(level, 3), method=method).to_dict()

    assert result(order) == result(LEVELS)


def test_targets_and_rules_share_the_trainings():
    counted = Counted()
    search = nc.DatasetSearch(counted, CANDIDATES, targets={"cold": near("low"), "hot": near("high")})
    assert [search.select(target=name).name for name in search.targets] == ["low", "high"]
    assert len(counted.calls) == 3
    assert [search.select("paper", target=name).name for name in search.targets] == ["low", "high"]
    assert len(counted.calls) == search.trainings("paper") == 12
    picks = nc.select_dataset(train, CANDIDATES, targets={"hot": near("high")})
    assert picks["hot"].comparisons == search.select(target="hot").comparisons


def test_an_interrupted_search_resumes(tmp_path):
    options = {"target": near("low"), "method": "paper"}
    with pytest.raises(KeyboardInterrupt):
        nc.select_dataset(Counted(interrupt_after=4), CANDIDATES, store=tmp_path, **options)
    rest = Counted()
    resumed = nc.select_dataset(rest, CANDIDATES, store=tmp_path, **options)
    assert len(rest.calls) == 5
    assert resumed.to_dict() == nc.select_dataset(train, CANDIDATES, **options).to_dict()


def test_a_store_is_reused_only_for_the_same_measurement(tmp_path):
    def trainings(candidates=CANDIDATES, target="low", **options):
        counted = Counted()
        nc.select_dataset(counted, candidates, target=near(target), store=tmp_path, **options)
        return len(counted.calls)

    assert [trainings(), trainings(), trainings(batch_size=3)] == [3, 0, 0]
    next(tmp_path.glob("mid.*")).write_bytes(b"cut short")
    assert trainings() == 1
    assert trainings(target="high") == trainings(exclude="0") == 3
    assert trainings(CANDIDATES | {"mid": examples(0.5)}) == 3


def test_a_subset_is_as_if_only_those_examples_had_been_given():
    pool, rows = examples(0.8, 10), [1, 4, 7, 8]
    whole = nc.DatasetSearch(train, CANDIDATES, target=pool).select("paper", examples=rows)
    alone = nc.select_dataset(train, CANDIDATES, target=pool[rows], method="paper")
    assert [x.margin for x in whole.comparisons] == pytest.approx([x.margin for x in alone.comparisons], 1e-3)
    assert whole.stability == alone.stability


def test_a_target_between_two_datasets_gets_a_mixture_and_a_warning():
    target = torch.cat([near("low", 3), near("high", 3)])
    pick = nc.select_dataset(train, {name: CANDIDATES[name] for name in ("low", "high")}, target=target)
    assert pick.mixture == pytest.approx({"low": 0.5, "high": 0.5}, abs=0.15)
    assert pick.stability < 0.75
    assert Kind.WEAK in [note.kind for note in pick.warnings]


def test_one_target_example_gives_a_pick_that_says_it_is_unchecked():
    pick = nc.select_dataset(train, CANDIDATES, target=near("high", 1))
    assert (pick.name, pick.stability) == ("high", None)
    (weak,) = (note for note in pick.warnings if note.kind == Kind.WEAK)
    assert weak in json.dumps(pick.to_dict(), allow_nan=False)


def test_a_tie_is_named():
    same = CANDIDATES["mid"]
    pick = nc.select_dataset({"b": network(), "a": network()}, {"b": same, "a": same}, target=near("mid"))
    assert pick.mixture == {"a": 0.5, "b": 0.5}
    (tie,) = pick.warnings
    assert tie.kind == Kind.TIE and "a ties with b" in tie


def test_trained_models_need_no_training_and_may_differ_in_their_classes():
    models = {name: train({name: 1}, network(classes=3 + extra)) for extra, name in enumerate(LEVELS)}
    search = nc.DatasetSearch(models, CANDIDATES, target=near("mid"))
    assert (search.trainings("paper"), search.select().name) == (0, "mid")
    assert all(model.training for model in models.values())


def test_a_tournament_uses_whichever_mixtures_are_trained():
    models = {name: train({name: 1}) for name in LEVELS} | {"low:3+high:7": train({"low": 0.3, "high": 0.7})}
    pick = nc.select_dataset(models, CANDIDATES, target=near("high"), method="paper")
    assert "high:0.7+low:0.3" in pick.trials
    assert sum("only its ends" in warning for warning in pick.warnings) == 1


def test_images_and_iterators_serve_every_model(tmp_path):
    def images(shade):
        noise = torch.randint(40, (4, 8, 8), generator=torch.Generator().manual_seed(shade))
        return [Image.fromarray((one + shade).byte().numpy()) for one in noise]

    for index, image in enumerate(images(0)):
        image.save(tmp_path / f"{index}.png")

    def untrained(mixture):
        return nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 2))

    candidates = {"dark": tmp_path, "light": iter(images(200))}
    options = {"image_size": 8, "mean": [0.5], "std": [0.5]}
    assert nc.select_dataset(untrained, candidates, target=iter(images(190)), **options).name == "light"


def test_the_random_state_is_left_alone():
    state = torch.get_rng_state()
    nc.select_dataset(train, CANDIDATES, target=near("low"))
    assert torch.equal(torch.get_rng_state(), state)
