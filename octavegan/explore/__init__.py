"""`octavegan explore`: a local page on which to look through a model."""
