//! `equilibrium demo`.

use anyhow::{Result, bail};
use clap::Args;

use super::Exit;

/// Build a disposable lab, measure its IPsec gateway and remove it
#[derive(Args, Debug)]
pub struct DemoArgs {}

pub fn run(_: DemoArgs) -> Result<Exit> {
    bail!("demo is not part of this build")
}
