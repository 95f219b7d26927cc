import ast
from graphlib import TopologicalSorter
from pathlib import Path

import octavegan

ROOT = Path(octavegan.__file__).parent
LAYERS = [  # each may import only itself and those listed after it
    "__main__",
    "cli",
    "__init__",
    "experiments",
    "explore study",
    "api inference",
    "run",
    "evaluation",
    "presets model_io",
    "methods",
    "losses training",
    "core metrics",
    "data",
    "layers storage distributed pyramids",
    "config extensions",
    "utils",
    "errors",
]


def imports(root=ROOT):
    """For each module, as its path's parts, the package's modules that it imports."""
    modules = {p.relative_to(root).with_suffix("").parts: p for p in root.rglob("*.py")}
    graph = {}
    for module, path in modules.items():
        names = []
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                names += [f"{node.module}.{alias.name}" for alias in node.names]
        graph[module] = set()
        for package, *parts in (name.split(".") for name in names):
            homes = [parts, [*parts, "__init__"], parts[:-1], [*parts[:-1], "__init__"]]
            if package == "octavegan":
                graph[module].add(next(tuple(home) for home in homes if tuple(home) in modules))
    return graph


def test_every_form_of_import_is_seen(tmp_path):
    for name in ("__init__", "a", "b", "c"):
        (tmp_path / f"{name}.py").touch()
    source = "import octavegan.a\nfrom octavegan import b\ndef f():\n from octavegan.c import x"
    (tmp_path / "d.py").write_text(source)
    assert imports(tmp_path)["d",] == {("a",), ("b",), ("c",)}


def test_imports_point_down():
    depth = {name: index for index, layer in enumerate(LAYERS) for name in layer.split()}
    edges = {(a[0], b[0]) for a, targets in imports().items() for b in targets}
    assert ("run", "training") in edges
    assert [(a, b) for a, b in edges if a != b and depth[a] >= depth[b]] == []


def test_no_imports_run_in_a_circle_even_within_a_folder():
    graph = imports()
    assert len(list(TopologicalSorter(graph).static_order())) == len(graph)


def test_each_method_is_whole_in_its_folder_and_imports_no_other():
    methods, graph = {"octave", "pggan", "lapgan", "sngan"}, imports()
    for method in methods:
        own = {module for module in graph if module[:2] == ("methods", method)}
        assert {module[2] for module in own} >= {"method", "networks", "loss", "presets"}
        used = {target[1] for module in own for target in graph[module] if target[0] == "methods"}
        assert used & methods == {method}
