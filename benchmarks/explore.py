"""How soon `octavegan explore` shows its first grid, and answers a slider, in Chromium on a CPU.

There is no peer, so each is set beside the time that it should stay within.
Alone, for a model of your own: python -m benchmarks.explore MODEL
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

import octavegan

TARGETS = {"first-grid": 1.0, "slider": 0.1}
OPENINGS, MOVES = 5, 30
VIEWPORT = {"width": 1280, "height": 800}

# Seconds from the start of navigation to the frame that has every picture of the grid in view.
FIRST_GRID = """window.firstGrid = (async () => {
  for (;;) {
    await new Promise(requestAnimationFrame);
    const images = [...document.querySelectorAll("#grid img")];
    const seen = images.filter((image) => image.getBoundingClientRect().top < innerHeight);
    if (seen.length && seen.every((image) => image.naturalWidth)) return performance.now() / 1000;
  }
})()"""
# Seconds from a slider's move to the frame that has the new picture.
MOVE = """async (slider, value) => {
  const began = performance.now(), picture = document.getElementById("picture");
  const loaded = new Promise((resolve) => (picture.onload = resolve));
  slider.value = value;
  slider.dispatchEvent(new Event("input"));
  await loaded;
  await new Promise(requestAnimationFrame);
  return (performance.now() - began) / 1000;
}"""


def measure(model: str | None = None) -> list[dict]:
    """By default, of the usual CPU model at 64 px. Its speed does not depend on its training."""
    if not (chromium := shutil.which("chromium")):
        print("explore is left out: it needs Chromium.")
        return []
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        if model is None:
            flags = {"preset": "octave-scratch", "size": 64, "images": 16, "device": "cpu"}
            model = str(octavegan.train("demo", out=Path(scratch, "run"), **flags).path)
        command = [sys.executable, "-m", "octavegan", "explore", model, "--port=0", "--device=cpu"]
        browser = playwright.chromium.launch(
            executable_path=chromium,
            args=["--disable-quic", "--disable-gpu", "--disable-background-networking"],
        )
        with subprocess.Popen([*command, f"--out={scratch}/out"], stdout=subprocess.PIPE) as server:
            try:
                times = _timed(browser, server.stdout.readline().decode().strip())
            finally:
                server.terminate()
    return [
        {
            "name": f"explore/{name}",
            "mode": f"median of {len(seconds)}, at worst {max(seconds) * 1e3:.0f} ms",
            "ours": statistics.median(seconds),
            "peer": TARGETS[name],
            "peer_name": "its target",
        }
        for name, seconds in times.items()
    ]


def _timed(browser: Browser, address: str) -> dict[str, list[float]]:
    times = {name: [] for name in TARGETS}
    for _ in range(OPENINGS):
        page = browser.new_page(viewport=VIEWPORT)  # with nothing cached
        page.add_init_script(FIRST_GRID)
        page.goto(address)
        times["first-grid"].append(page.evaluate("firstGrid"))
        page.get_by_label("Adjust", exact=True).check()
        page.locator("#sliders img[src]").nth(11).wait_for()
        for step in range(1, MOVES // OPENINGS + 1):
            times["slider"].append(page.get_by_label("Direction 1").evaluate(MOVE, step / 10))
        page.close()
    return times


if __name__ == "__main__":
    for row in measure(*sys.argv[1:]):
        print(f"{row['name']:20} {row['ours'] * 1e3:6.0f} ms ({row['mode']})")
