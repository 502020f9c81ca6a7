//! `equilibrium selftest`.

use anyhow::{Result, bail};
use clap::Args;

use super::Exit;

/// Learn this box's own maximum rate over one cable
#[derive(Args, Debug)]
pub struct SelftestArgs {}

pub fn run(_: SelftestArgs) -> Result<Exit> {
    bail!("selftest is not part of this build")
}
