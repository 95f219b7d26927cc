"""Puts a run together from its settings, its data, its method and the trainer."""
