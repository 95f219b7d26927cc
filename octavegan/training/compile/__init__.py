"""Faster ways to run the same step: CUDA graphs, and Inductor."""
