"""Makes seeded inputs for FBGEMM's operators, which the benchmarks and the tests share."""
