"""The numerical routes from a model to an answer."""
