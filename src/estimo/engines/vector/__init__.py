"""Posteriors of several unknowns: cubature, importance sampling, and decisions from samples."""
