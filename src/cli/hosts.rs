//! `equilibrium hosts`.

use anyhow::{Result, bail};
use clap::Args;

use super::Exit;

/// Measure IPsec between two hosts with iperf3
#[derive(Args, Debug)]
pub struct HostsArgs {}

pub fn run(_: HostsArgs) -> Result<Exit> {
    bail!("hosts is not part of this build")
}
