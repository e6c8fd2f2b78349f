"""What the wheel and the sdist hold, and what they declare."""

import re
import tarfile
import zipfile

import yaml
from package.environments import EXTRAS, PROJECT, ROOT, top_level, with_dependencies

SOURCES = [path for path in (ROOT / "src").rglob("*") if path.is_file() and "__pycache__" not in path.parts]


def test_the_wheel_holds_every_file_of_the_package_and_no_other(wheel):
    names = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert names == {path.relative_to(ROOT / "src").as_posix() for path in SOURCES}
    assert "neural_coherence/py.typed" in names


def test_the_sdist_can_be_tested_and_read_offline(built):
    with tarfile.open(next(built.glob("*.tar.gz"))) as archive:
        entries = {name.split("/")[1] for name in archive.getnames()}
    assert entries >= {"src", "tests", "benchmarks", "docs", "examples", "LICENSE", "CHANGELOG.md"}
    assert {name for name in entries if name.startswith(".")} <= {".gitignore"}


def test_the_changelog_and_the_citation_name_this_version():
    newest = re.search(r"^## (\d\S+)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[1]
    assert newest == yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == PROJECT["version"]


def test_each_optional_import_names_an_extra_that_brings_it():
    code = "".join(path.read_text() for path in SOURCES if path.suffix == ".py")
    asked = set(re.findall(r'require\("(\w+)[\w.]*", "(\w+)"\)', code))
    assert {extra for _, extra in asked} >= {"timm", "transformers", "lightning", "parquet", "demo"}
    for module, extra in asked:
        assert {module, f"{module}.py"} & top_level(with_dependencies(EXTRAS[extra])).keys(), (module, extra)
