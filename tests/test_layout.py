"""Two rules of the architecture that the linters do not hold."""

import ast
from collections import Counter
from graphlib import TopologicalSorter

import grimp
from support import ROOT


def test_no_two_classes_have_one_name():
    trees = (ast.parse(path.read_text("utf-8")) for path in (ROOT / "medprep").rglob("*.py"))
    names = Counter(n.name for tree in trees for n in tree.body if isinstance(n, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_no_import_runs_in_a_circle_even_for_types_or_inside_a_function():
    graph = grimp.build_graph("medprep", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert set(TopologicalSorter(imports).static_order()) == graph.modules
