"""The timed real-or-generated study of Denton et al. (2015)."""
