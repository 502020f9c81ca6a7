//! The documents that `--json` prints and that sweeps store. Fields may be added, never changed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::measure::{Damage, Direction, Latency, Outcome, TesterFaults};
use crate::units::{Family, FrameMix, Mbps, Pps};

/// The version of every document here.
pub const FORMAT: u32 = 1;

/// One search.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SearchResult {
    pub format: u32,
    /// Without FCS. For a mix, the mean, rounded.
    pub frame_bytes: u16,
    pub family: Family,
    pub direction: Direction,
    pub engine: String,
    pub link_mbps: Mbps,
    pub tolerance: f64,
    /// The highest load forwarded within the tolerance; null if no full trial passed.
    pub equilibrium: Option<Throughput>,
    /// Why there is no equilibrium.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub maximum_seen: Throughput,
    pub limited_by: LimitedBy,
    /// What held the result back, in one sentence.
    pub verdict: String,
    #[serde(default)]
    pub warnings: Vec<String>,
    /// Every trial that sent traffic, in order.
    pub trials: Vec<TrialRecord>,
}

/// One rate in both units.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Throughput {
    pub mbps: Mbps,
    pub pps: Pps,
}

impl Throughput {
    pub fn new(pps: Pps, frames: &FrameMix) -> Self {
        Self { mbps: frames.mbps(pps), pps }
    }
}

/// What held a result back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LimitedBy {
    Device,
    Reference,
    TunnelLink,
    Link,
    Generator,
    Receiver,
    Unknown,
}

/// One trial.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TrialRecord {
    pub purpose: Purpose,
    pub direction: Direction,
    pub offered_mbps: Mbps,
    pub offered_pps: Pps,
    pub seconds: f64,
    pub sent: u64,
    pub received: u64,
    pub lost: u64,
    /// The load that really left the port.
    pub sent_mbps: Mbps,
    pub sent_pps: Pps,
    pub forwarded_mbps: Mbps,
    pub forwarded_pps: Pps,
    #[serde(flatten)]
    pub damage: Damage,
    #[serde(flatten)]
    pub tester: TesterFaults,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub latency: Option<Latency>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub interrupted: bool,
    /// When both directions ran: the one that forwarded more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub other_direction: Option<Box<TrialRecord>>,
}

/// Why a trial was run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// A few frames, to see whether the path carries them.
    Probe,
    /// A short trial that guides the search.
    Short,
    /// A trial of full length.
    Full,
    /// A trial that measures delay.
    Latency,
}

impl TrialRecord {
    pub fn new(outcome: &Outcome, frames: &FrameMix, purpose: Purpose) -> Self {
        let other = outcome.other_direction.as_deref();
        Self {
            purpose,
            direction: outcome.direction,
            offered_mbps: frames.mbps(outcome.offered),
            offered_pps: outcome.offered,
            seconds: outcome.duration.as_secs_f64(),
            sent: outcome.sent,
            received: outcome.received,
            lost: outcome.lost(),
            sent_mbps: frames.mbps(outcome.sent_rate()),
            sent_pps: outcome.sent_rate(),
            forwarded_mbps: frames.mbps(outcome.forwarded),
            forwarded_pps: outcome.forwarded,
            damage: outcome.damage,
            tester: outcome.tester,
            latency: outcome.latency.clone(),
            interrupted: outcome.interrupted,
            other_direction: other.map(|other| Box::new(Self::new(other, frames, purpose))),
        }
    }
}
