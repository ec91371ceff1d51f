"""Gaussian algebra: conditioning on linear observations. Vectors are columns here, and a batch is many columns."""
