//! `equilibrium search`.

use anyhow::{Result, bail};
use clap::Args;

use super::Exit;

/// The search
#[derive(Args, Debug)]
pub struct SearchArgs {}

pub fn run(_: SearchArgs) -> Result<Exit> {
    bail!("search is not part of this build")
}
