//! `equilibrium compare`.

use anyhow::{Result, bail};
use clap::Args;

use super::Exit;

/// Tell whether two sets of results differ
#[derive(Args, Debug)]
pub struct CompareArgs {}

pub fn run(_: CompareArgs) -> Result<Exit> {
    bail!("compare is not part of this build")
}
