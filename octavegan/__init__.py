"""Turn a folder of images into a generator.

run = octavegan.train("photos/", minutes=5)
images = octavegan.load(run.path).sample(seeds=range(16))
"""

import lazy_loader

__version__ = "0.5.0"

# The public names are those of __init__.pyi. PyTorch takes seconds to load, which `--help` spares.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
