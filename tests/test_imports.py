"""The package's import graph, with function-level and ``TYPE_CHECKING`` imports included."""

from graphlib import TopologicalSorter

import grimp


def test_no_module_is_in_an_import_cycle():
    # import-linter's contracts compare siblings, and so miss a cycle through an __init__.py.
    graph = grimp.build_graph("svmqp", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "svmqp.cli.dispatch" in imports["svmqp.cli"]  # A function-level import.
    TopologicalSorter(imports).prepare()  # Raises a CycleError that lists the modules.
