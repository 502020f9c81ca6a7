//! The flags of the commands that measure, as plain values. Nothing here looks at a plan.

mod halves;
mod peer;
mod search;
mod tester;
pub mod values;

use std::path::PathBuf;

use clap::Args;

pub use halves::{HalfAddress, HalfFlags};
pub use peer::PeerFlags;
pub use search::{FrameFlags, GoalFlags, PathFlags};
pub use tester::TesterFlags;

use super::sweep::sizes::{SizeLayer, SizeList};
use crate::remote::names::Name;

/// All that a command line can say of a run. A command fills in the groups that it has.
#[derive(Debug, Default)]
pub struct Flags {
    pub plan: Option<PathBuf>,
    pub lab: LabFlags,
    pub frames: FrameFlags,
    pub goal: GoalFlags,
    /// Set for a sweep, which reads the plan's `[sweep]` too.
    pub sweep: Option<SweepFlags>,
    /// Whether nothing counts the frames.
    pub send_only: bool,
}

// The ports, and what is at their other ends.
#[derive(Args, Clone, Debug, Default)]
pub struct LabFlags {
    /// Read CPU use and SA counters from a DUT that is already set up, and change nothing on it.
    /// Give it twice to read the reference endpoint too
    #[arg(long, value_name = "USER@HOST", conflicts_with = "simulate", help_heading = "Gateways")]
    pub observe: Vec<Name>,
    #[command(flatten)]
    pub tester: TesterFlags,
    #[command(flatten)]
    pub peer: PeerFlags,
    #[command(flatten)]
    pub source: SourceFlags,
    #[command(flatten)]
    pub halves: HalfFlags,
}

// What counts the frames, if not the receive port.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Without a receive port")]
pub struct SourceFlags {
    /// Measure a modelled gateway, in virtual time and with no ports
    #[arg(long, value_name = "MODEL.json", conflicts_with = "counters_host")]
    pub simulate: Option<PathBuf>,
    /// Count with the DUT's own counters, read over SSH
    #[arg(short = 'D', long = "dut", value_name = "USER@HOST", requires_all = ["receive_counter", "transmit_counter"])]
    pub counters_host: Option<String>,
    /// The DUT's count of frames received: a sysctl name on FreeBSD, an interface on Linux
    #[arg(short = 'R', long, value_name = "NAME", requires = "counters_host")]
    pub receive_counter: Option<String>,
    /// The DUT's count of frames sent on
    #[arg(short = 'T', long, value_name = "NAME", requires = "counters_host")]
    pub transmit_counter: Option<String>,
}

// What a sweep varies.
#[derive(Args, Clone, Debug, Default)]
pub struct SweepFlags {
    /// Sizes (64,512), ranges with a step (100-1400/100), rfc2544 or imix. Numbers are bytes of
    /// UDP payload, unless --sizes-are says otherwise
    #[arg(long, value_name = "LIST", conflicts_with_all = ["payload", "imix"])]
    pub sizes: Option<SizeList>,
    /// What the numbers in --sizes count: UDP payload, IP packets, or frames with FCS [default: payload]
    #[arg(long, value_name = "payload|packet|frame")]
    pub sizes_are: Option<SizeLayer>,
    /// How often to measure each series; `compare` wants 3 or more [default: 1]
    #[arg(long, alias = "repeats", value_name = "N")]
    pub repeat: Option<u32>,
    /// The report's heading
    #[arg(long, value_name = "TEXT")]
    pub title: Option<String>,
}
