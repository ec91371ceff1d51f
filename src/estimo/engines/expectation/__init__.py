"""Expectations of functions of a model's targets and observations, with bounds on their errors.

An `Experiment` is a model with its parameters and its length fixed. `Expectations` averages over one: by nested
quadrature in one of its charts where there are few variables, and else over seeded draws.

    averages = Expectations(experiment_of(problem, at, n))
    averages.of(lambda s, x: [abs(s[:, 0] - x[:, 0])]).value
"""
