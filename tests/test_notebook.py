import json
import pydoc
from pathlib import Path

from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output

import octavegan
from octavegan.utils import console
from tests.helpers import TINY, read_log

NOTEBOOK = Path(__file__).parents[1] / "examples" / "quickstart.ipynb"


def test_the_example_runs_and_everything_shows_itself(photos, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", "ipython")
    monkeypatch.setattr(console, "in_notebook", lambda: True)
    shell = InteractiveShell.instance()
    shell.display_formatter.active_types = shell.display_formatter.format_types
    cells = json.loads(NOTEBOOK.read_text("utf-8"))["cells"]
    first, *rest = ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    try:
        shell.run_cell(first).raise_error()
        brief = {"images": 64, "preset": "pggan-quick", "settings": TINY, "out": "<b>run"}
        shell.push({"data": photos, "options": brief})
        shown = []
        for source in rest:
            with capture_output() as captured:
                (done := shell.run_cell(source)).raise_error()
            last = shell.display_formatter.format(done.result)[0]
            shown.append([*(output.data for output in captured.outputs), last])
        assert shell.user_ns["log"] == read_log(shell.user_ns["run"])
    finally:
        shell.restore_sys_module_state()
        InteractiveShell.clear_instance()
    assert [data["text/html"].count("<img") for data in shown[0]] == [
        1
    ] * 4  # each stage, and the run
    assert "<b>" not in shown[0][-1]["text/html"]
    assert all({"text/html", "image/png"} & outputs[-1].keys() for outputs in shown)


def test_dir_and_help_list_the_public_names():
    text = pydoc.render_doc(octavegan, renderer=pydoc.plaintext)
    for name in ("train", "load", "evaluate", "Progress"):
        assert name in dir(octavegan)
        assert f"{name}(" in text
