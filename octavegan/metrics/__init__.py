"""The mathematics of each score. Nothing here knows of models, runs or data sources."""
