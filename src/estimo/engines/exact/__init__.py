"""Closed forms. Importing any module here but `patience` loads SymPy."""
