"""Runs each page's Python blocks and commands from top to bottom, in a copy of the world."""

import argparse
import ast
import re
import runpy
import shlex
from itertools import takewhile
from pathlib import Path
from unittest.mock import patch

import cyclopts
import pytest
from manual import world
from manual.pages import PAGES, Block, blocks, name_of, prose

from neural_coherence._cli import app, main

# Every command that is not run, and why. `ncoh` and the benchmarks still get their arguments parsed.
NOT_RUN = {
    r"^python -m benchmarks\.": "it takes up to hours, on datasets that are not in the repository",
    r"^make ": "it installs into the checkout, or runs these very tests",
    r"^pip install ": "it needs an index; tests/package installs the wheel",
    r"^ncoh .*hf://": "it needs the hub; tests/runs reads a local stand-in",
    r"^ray start |^ncoh .*--ray": "it starts nodes; tests/cluster runs the commands on two",
}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_code_runs_as_printed(page, in_the_world):
    namespace = {"__name__": "__main__"}
    for block in blocks(page):
        if block.language == "python":
            run_python(block, page, namespace)
        elif block.language == "console":
            for command in block.commands:
                run_command(command)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_no_code_is_written_where_it_would_not_be_run(page):
    languages = {block.language for block in blocks(page)}
    assert not languages & {"", "py", "pycon", "sh", "bash", "shell"}, "Mark it python, console or text."
    assert all(block.commands for block in blocks(page) if block.language == "console"), "Start with `$ `."
    assert not re.findall(r"^ {4}(?:\$|ncoh|python) .*", prose(page), re.MULTILINE), "Use a console block."


def test_every_exception_is_still_needed():
    commands = [command for page in PAGES for block in blocks(page) for command in block.commands]
    assert [pattern for pattern in NOT_RUN if not any(re.search(pattern, one) for one in commands)] == []


def run_python(block: Block, page: Path, namespace: dict[str, object]) -> None:
    tree = ast.parse("\n" * block.line + block.text, page)  # so that a traceback shows the page's own line
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    defined = namespace.keys() | {node.id for node in names if isinstance(node.ctx, ast.Store)}
    assumed = {node.id for node in names} - defined
    namespace.update({name: make() for name, make in world.NAMES.items() if name in assumed})
    exec(compile(tree, page, "exec"), namespace)


def run_command(command: str) -> None:
    program, *arguments = takewhile(lambda word: word not in ("|", ">"), shlex.split(command, comments=True))
    if not any(re.search(pattern, command) for pattern in NOT_RUN):
        assert program == "ncoh", f"Give NOT_RUN a reason for: {command}"
        assert main(arguments) == 0, command
    elif program == "ncoh":
        app.parse_args(arguments, exit_on_error=False)
    elif arguments[0] == "-m":
        parse_only(*arguments[1:])


class Parsed(BaseException):
    """Stops a script whose arguments were accepted."""


def parse_only(module: str, *arguments: str) -> None:
    parse = argparse.ArgumentParser.parse_args

    def with_argparse(parser, *_):
        raise Parsed(parse(parser, arguments))

    def with_cyclopts(script, *_, **__):
        raise Parsed(script.parse_args(arguments, exit_on_error=False))

    with (
        patch.object(argparse.ArgumentParser, "parse_args", with_argparse),
        patch.object(cyclopts.App, "__call__", with_cyclopts),
        pytest.raises(Parsed),
    ):
        runpy.run_module(module, run_name="__main__")
