"""Each workload beside its fastest peer. Run `python -m benchmarks`, with words to pick workloads by name."""
