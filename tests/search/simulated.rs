//! Runs the binary against a model in a temporary file.

use std::process::Command;

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::common;

pub struct Gateway(NamedTempFile);

impl Gateway {
    pub fn new(model: Value) -> Self {
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, model.to_string()).unwrap();
        Self(file)
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = common::equilibrium();
        command.args(common::words(line)).arg("--simulate").arg(self.0.path());
        command
    }

    pub fn text(&self, line: &str) -> String {
        common::succeed(&mut self.command(line))
    }

    pub fn json(&self, line: &str) -> Value {
        common::json(self.command(line).arg("--json"))
    }
}

/// A gateway that forwards up to `mbps`, with the other keys of `model`.
pub fn flat(mbps: f64, mut model: Value) -> Gateway {
    model["curve_mbps"] = json!([[mbps, mbps]]);
    Gateway::new(model)
}

pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

/// Whether `value` is within `share` of `expected`.
pub fn near(value: &Value, expected: f64, share: f64) -> bool {
    (number(value) / expected - 1.0).abs() <= share
}
