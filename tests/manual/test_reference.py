"""The reference keeps up with the code: each name, keyword, command and option is under its own heading."""

import inspect
import json
import re
import tomllib
from dataclasses import fields, is_dataclass

import pytest
from manual.pages import ROOT

import neural_coherence as nc
from neural_coherence._cli import app, main
from neural_coherence._rules.checkpoints import RULES
from neural_coherence._rules.datasets import DATASET_RULES
from neural_coherence._settings import ProbeSettings, RunSettings

REFERENCE = (ROOT / "docs/reference.md").read_text()
PUBLIC = {name: getattr(nc, name) for name in nc.__all__}
ERRORS = [name for name, one in PUBLIC.items() if isinstance(one, type) and issubclass(one, Exception)]
COMMANDS = [name for name in app if not name.startswith("-")]

# The library's parts share these, so they have no underscore, but users are not promised them.
SHARED = {"candidates", "verdict", "WEAK"}
INTERNAL = {
    "Trajectories": {
        "diagnoses",
        "digests",
        "stamps",
        "stale",
        "home",
        "from_entries",
        "oriented_score",
        "source_domain",
        "target_domain",
        "target_domains",
    },
    "DatasetSelection": {"evidence", "examples", *SHARED},
    "Selection": {"examples", "described", *SHARED},
    "RunSelection": {"comparison", "described", "examples", "gaps", "rows", "standings", *SHARED},
    "Alignment": {"facts", "outcome"},
    "Diagnosis": {"facts", "findings", "to_array", "from_array"},
    "Shipment": {"facts", "on_the_source"},
}


def section(heading: str) -> str:
    """Up to the next heading of any level."""
    found = re.search(rf"^#+ `?{re.escape(heading)}`?\n(.*?)(?=^#+ |\Z)", REFERENCE, re.DOTALL | re.MULTILINE)
    assert found, f"The reference has no heading {heading}."
    return found[1]


def missing(names, text: str) -> set[str]:
    """Those of `names` that are not written as code in `text`."""
    code = " ".join(re.findall(r"`+([^`]+)`+", text))
    return set(names) - set(re.findall(r"[\w-]+", code))


def written(name: str, function) -> str:
    """The signature without its types. A default that is no plain value is an ellipsis."""
    parameters = [one for one in inspect.signature(function).parameters.values() if one.name != "self"]
    plain = inspect.Signature([one.replace(annotation=one.empty) for one in parameters])
    return name + re.sub(r"<[^>]*>", "...", str(plain)).replace("'", '"')


def keywords(function) -> list[str]:
    return inspect.getfullargspec(function).kwonlyargs


def options_of(command: str) -> set[str]:
    arguments = app[command].assemble_argument_collection(default_parameter=app.default_parameter)
    return {name for one in arguments if one.parse for name in one.names if name.startswith("-")}


@pytest.mark.parametrize("name", sorted(PUBLIC.keys() - set(ERRORS)))
def test_a_public_name_has_its_signature_and_its_attributes(name):
    public, text = PUBLIC[name], section(name)
    attributes = set(vars(public)) if isinstance(public, type) else set()
    if is_dataclass(public):  # a result, which users do not construct
        attributes |= {field.name for field in fields(public)}
    attributes = {one for one in attributes if not one.startswith("_")} - INTERNAL.get(name, set())
    assert not missing(attributes, text)
    functions = {one: getattr(public, one) for one in attributes if callable(getattr(public, one, None))}
    for label, function in (functions | ({} if is_dataclass(public) else {name: public})).items():
        assert written(label, function) in " ".join(text.split())


def test_the_options_that_calls_pass_on_are_listed():
    options = {field.name for kind in (ProbeSettings, RunSettings) for field in fields(kind)} - {"scores"}
    assert not missing(options, section("Measuring options"))


def test_the_callbacks_have_their_signatures():
    from neural_coherence.integrations import lightning, transformers

    for module in (lightning, transformers):
        call = written(f"{module.__name__}.CoherenceCallback", module.CoherenceCallback.__init__)
        assert call in section("Callbacks")


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_has_every_option(command):
    assert options_of(command)
    assert not missing(options_of(command), section(f"ncoh {command}") + section("Measuring options"))


def test_no_option_is_listed_that_no_command_has():
    real = {"--help", "--version"}.union(*map(options_of, COMMANDS))
    assert set(re.findall(r"(?<![\w|-])--[a-z][a-z-]*", REFERENCE)) <= real


@pytest.mark.parametrize(
    "command",
    [
        "select runs/exp1 --source data/val --target photos --average mean.pth.tar",
        "select-data a=data/photos b=data/sketches --target few --train trial.py:train",
        "select runs/exp1 runs/exp2 --source data/val --target photos",
        "inspect runs/exp1",
        "ship runs/exp1 --source data/val --target photos --out model.pth.tar",
        "diagnose runs/exp1 --source data/val --target photos",
    ],
    ids=lambda command: command.split()[0],
)
def test_every_json_field_is_listed(command, in_the_world, capsys):
    name, *arguments = command.split()
    assert main([name, *arguments, "--json"]) == 0
    assert not missing(json.loads(capsys.readouterr().out), section(f"JSON of {name}"))


def test_the_errors_the_rules_and_the_extras_are_listed():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert not missing(ERRORS, section("Errors"))
    assert not missing(RULES, section("select_checkpoint"))
    assert not missing(DATASET_RULES, section("select_dataset"))
    assert not missing(project["optional-dependencies"], section("Extras"))
