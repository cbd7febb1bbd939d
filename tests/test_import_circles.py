"""No modules import each other in a circle, but for two small groups. Imports inside functions count too."""

import graphlib

import pytest

grimp = pytest.importorskip("grimp", reason="import-linter, of the extra `dev`, brings it")

CUDA, DEVICE = "inbounds.runtime.backends.cuda", "inbounds.runtime.device"
# Each group counts as one module, so that no further module can join its circle.
GROUPS = {
    f"{CUDA}.timing": f"{CUDA}.queue",
    f"{DEVICE}.allocation": f"{DEVICE}.interface",
}
# The package names these for type checkers only, and loads them on first use.
LAZY = {("inbounds", f"inbounds.{name}") for name in ("archive", "compression", "image", "kernels")}


def test_modules_can_be_ordered_by_their_imports():
    graph, sorter = grimp.build_graph("inbounds", cache_dir=None), graphlib.TopologicalSorter()
    for importer in graph.modules:
        for imported in graph.find_modules_directly_imported_by(importer):
            edge = GROUPS.get(importer, importer), GROUPS.get(imported, imported)
            if edge[0] != edge[1] and edge not in LAZY:
                sorter.add(*edge)
    order = list(sorter.static_order())  # A CycleError lists the modules of a circle.
    assert order.index("inbounds.ir.nodes") < order.index("inbounds.image.api")
