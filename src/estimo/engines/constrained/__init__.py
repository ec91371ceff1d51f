"""The parameters of a family of estimators that minimise the expected cost: found on draws, and polished by Newton."""
