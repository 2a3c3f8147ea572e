"""The layout, sparse-feature and jagged operators: one table of cases, for timings and tests."""
