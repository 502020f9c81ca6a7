//! `equilibrium sweep`.

use anyhow::{Result, bail};
use clap::Args;

use super::Exit;

/// Run many searches and store their results
#[derive(Args, Debug)]
pub struct SweepArgs {}

pub fn run(_: SweepArgs) -> Result<Exit> {
    bail!("sweep is not part of this build")
}
