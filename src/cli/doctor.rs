//! `equilibrium doctor`.

use anyhow::{Result, bail};
use clap::Args;

use super::Exit;

/// Check what would spoil a measurement on these ports
#[derive(Args, Debug)]
pub struct DoctorArgs {}

pub fn run(_: DoctorArgs) -> Result<Exit> {
    bail!("doctor is not part of this build")
}
