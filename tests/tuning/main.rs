//! Advice, profiles, `[tuning]`, `tune` and WireGuard: on models, and on real kernels.

#![allow(clippy::print_stdout, reason = "the thorough tests tell what they measured")]

#[path = "../common/mod.rs"]
mod common;
#[cfg(target_os = "linux")]
mod guests;
mod models;
