//! `equilibrium dut`.

use anyhow::{Result, bail};
use clap::Args;

use super::Exit;

/// Set up, inspect and restore the gateways' SAs and pinning
#[derive(Args, Debug)]
pub struct DutArgs {}

pub fn run(_: DutArgs) -> Result<Exit> {
    bail!("dut is not part of this build")
}
