"""The ways to say what is known, each of which gives the posterior density for a batch of observations."""
