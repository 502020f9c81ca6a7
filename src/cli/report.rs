//! `equilibrium report`.

use anyhow::{Result, bail};
use clap::Args;

use super::Exit;

/// Write a lab report from stored results, ours or BSDRP's
#[derive(Args, Debug)]
pub struct ReportArgs {}

pub fn run(_: ReportArgs) -> Result<Exit> {
    bail!("report is not part of this build")
}
