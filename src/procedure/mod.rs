//! The benchmarks: strategies over a measurer.
