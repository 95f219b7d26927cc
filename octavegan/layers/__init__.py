"""Layers that several methods share. The networks themselves are `methods/*/networks.py`."""
