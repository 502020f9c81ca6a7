//! The flags that describe the tester's ports and frames, shared by every command that measures.

use anyhow::Result;
use clap::Args;

use crate::measure::{Direction, Measurer};
use crate::units::{Family, FrameMix};
use crate::wire::flows::Flows;

#[derive(Args, Clone, Debug)]
pub struct TesterArgs {
    /// Send IPv4 (the default)
    #[arg(short = '4', overrides_with = "ipv6")]
    ipv4: bool,
    /// Send IPv6
    #[arg(short = '6')]
    ipv6: bool,
    /// The port that sends to the DUT
    #[arg(short = 't', long = "transmit", value_name = "IF")]
    pub transmit: Option<String>,
    /// The port on which frames come back; it may be the same as -t
    #[arg(short = 'r', long = "receive", value_name = "IF")]
    pub receive: Option<String>,
}

impl TesterArgs {
    pub fn family(&self) -> Family {
        if self.ipv6 { Family::Ipv6 } else { Family::Ipv4 }
    }

    pub fn direction(&self) -> Direction {
        Direction::Forward
    }

    /// The flows of `family`: BSDRP's, as changed by the flags.
    pub fn flows(&self, family: Family) -> Result<Flows> {
        Flows::bsdrp(family).checked()
    }

    /// Opens the ports, waits for their links and finds the gateways.
    ///
    /// Without `-r` it only sends: nothing is received, and the caller counts by other means.
    pub fn open(&self, _: Flows, _: FrameMix, _: Direction) -> Result<Box<dyn Measurer>> {
        anyhow::bail!("this build has no port engine")
    }
}
