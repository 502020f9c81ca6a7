//! `equilibrium trial`.

use anyhow::{Result, bail};
use clap::Args;

use super::Exit;

/// Run one trial at one load
#[derive(Args, Debug)]
pub struct TrialArgs {}

pub fn run(_: TrialArgs) -> Result<Exit> {
    bail!("trial is not part of this build")
}
