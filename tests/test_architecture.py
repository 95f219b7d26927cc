import ast
from pathlib import Path

import octavegan

LAYERS = [  # each may import only itself and those listed after it
    "__main__",
    "cli",
    "__init__ __version__",
    "experiments",
    "api using study",
    "follower",
    "reopen",
    "wiring evaluation",
    "transfer precompile",
    "presets model",
    "methods training",
    "objective likelihood",
    "plan metrics",
    "sampler nets data",
    "pretrained soap",
    "pictures pyramids downloads latent distributed hub",
    "config storage ui hardware extensions",
    "errors files ops optim parallel rng clustering",
]


def test_imports_point_down():
    depth = {name: index for index, layer in enumerate(LAYERS) for name in layer.split()}
    root, edges = Path(octavegan.__file__).parent, set()
    for path in root.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("octavegan"):
                targets = node.module.split(".")[1:2] or [alias.name for alias in node.names]
                edges |= {(path.relative_to(root).parts[0].removesuffix(".py"), t) for t in targets}
    assert ("api", "training") in edges
    assert [(a, b) for a, b in edges if a != b and depth[a] >= depth[b]] == []
