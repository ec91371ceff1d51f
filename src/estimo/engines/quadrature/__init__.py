"""Adaptive integration and maximisation in one variable, in logarithms, for many densities at once.

A density reports its landmarks, `layout` turns them into panels, and `integrate` or `maximise` refines those.
Each density of a batch is a row. A row that cannot be done gets a fault and NaN, and never stops the others.
"""
