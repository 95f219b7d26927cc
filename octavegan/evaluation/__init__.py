"""Scores a model, or any set of images, against real ones."""
