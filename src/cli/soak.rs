//! `equilibrium soak`.

use anyhow::{Result, bail};
use clap::Args;

use super::Exit;

/// Hold one load for a long time and show the loss in each second
#[derive(Args, Debug)]
pub struct SoakArgs {}

pub fn run(_: SoakArgs) -> Result<Exit> {
    bail!("soak is not part of this build")
}
