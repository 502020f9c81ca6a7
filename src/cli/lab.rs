//! `equilibrium lab`.

use anyhow::{Result, bail};
use clap::Args;

use super::Exit;

/// Keep a lab up and run commands in it
#[derive(Args, Debug)]
pub struct LabArgs {}

pub fn run(_: LabArgs) -> Result<Exit> {
    bail!("lab is not part of this build")
}
