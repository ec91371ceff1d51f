"""Data that is worked on a part at a time: blocks of files, or partitions on a cluster."""
