//! `equilibrium rfc2544`.

use anyhow::{Result, bail};
use clap::Args;

use super::Exit;

/// Run the tests of RFC 2544
#[derive(Args, Debug)]
pub struct Rfc2544Args {}

pub fn run(_: Rfc2544Args) -> Result<Exit> {
    bail!("rfc2544 is not part of this build")
}
