"""The files that octavegan writes, and those that it fetches."""
