//! Plans: one TOML file that describes a benchmark.
