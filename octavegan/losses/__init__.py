"""The pieces that every method's loss is made of. Each method's own is `methods/*/loss.py`."""
