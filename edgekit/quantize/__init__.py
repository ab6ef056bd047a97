"""Post-training INT8: statistics, balancing, ranges, rounding, and a plan for each runtime."""
