"""The highest point of a log density in several unknowns, for a batch of data sets. `maximiser.py` is the way in."""
