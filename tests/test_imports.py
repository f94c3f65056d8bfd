"""No file imports itself through others, counting the imports inside functions."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "perturb"
FILES = {
    ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): file
    for file in PACKAGE.rglob("*.py")
}


def imported(node):
    """The package's modules that `node` imports when it runs."""
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return set()
    if isinstance(node, ast.Import):
        return {alias.name for alias in node.names} & FILES.keys()
    if isinstance(node, ast.ImportFrom):
        names = (f"{node.module}.{alias.name}" for alias in node.names)
        return {name if name in FILES else node.module for name in names} & FILES.keys()
    return set().union(*map(imported, ast.iter_child_nodes(node)))


def test_there_is_no_cycle_between_files():
    graph = {name: imported(ast.parse(file.read_bytes())) for name, file in FILES.items()}
    order = list(TopologicalSorter(graph).static_order())
    assert order.index("perturb._checks") < order.index("perturb.error.predict")
