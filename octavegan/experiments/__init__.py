"""The papers' experiments, declared over presets, `train` and `evaluate`."""
