"""The best estimator of a model's target, under a cost."""

from estimo.estimate.optimal import Estimator, bayes, mad, map, mmse

__all__ = ["Estimator", "bayes", "mad", "map", "mmse"]
