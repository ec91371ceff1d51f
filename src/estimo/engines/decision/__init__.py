"""Deciding among hypotheses.

A `Source` is the law of the observation under one hypothesis, and `Rivals` are several over one space. A `Policy` maps
observations to decisions. A `Judge` finds how often it takes each one, and `choice.py` picks the judge.
"""
