"""A package that comes only by way of another can go with that one's next release."""

import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import grimp
from packaging.utils import canonicalize_name


def test_every_package_that_is_imported_is_declared():
    text = (Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8")
    project = tomllib.loads(text)["project"]
    lines = project["dependencies"] + project["optional-dependencies"]["measure"]
    declared = {re.match(r"[\w-]+", line)[0] for line in lines}
    graph = grimp.build_graph("planner", include_external_packages=True, cache_dir=None)
    imported = {name.partition(".")[0] for name in graph.modules}
    owners = packages_distributions()
    needed = {
        canonicalize_name(owners.get(name, [name])[0])
        for name in imported - sys.stdlib_module_names - {"planner"}
    }
    assert needed == declared
