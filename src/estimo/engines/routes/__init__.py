"""The ways of answering a question about a posterior, and the one place that picks among them."""
