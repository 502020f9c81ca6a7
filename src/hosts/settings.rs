//! The `[hosts]` section of a plan.

use std::num::NonZeroU16;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::measure::Direction;
use crate::units::Family;
use crate::wire::esp::Cipher;

/// What `equilibrium hosts` measures: every combination of the lists here.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HostsPlan {
    /// If empty, the tunnel's cipher.
    pub ciphers: Vec<Cipher>,
    /// If empty, the tunnel's family.
    pub families: Vec<Family>,
    /// Numbers of SA pairs, each with its own addresses and iperf3. If empty, the tunnel's.
    pub sas: Vec<NonZeroU16>,
    pub protocols: Vec<Protocol>,
    pub directions: Vec<Direction>,
    /// Numbers of parallel streams in each SA.
    pub streams: Vec<NonZeroU16>,
    /// Whether each combination is also run without IPsec.
    pub baseline: bool,
    /// The length of a run.
    pub seconds: NonZeroU16,
    pub repeats: NonZeroU16,
    /// The size of each TCP write.
    pub write_bytes: u32,
    /// The payload of each UDP datagram.
    pub datagram_bytes: u16,
    /// What each UDP stream offers, in Mb/s. Zero is as much as it can.
    pub udp_mbps: f64,
    /// The first of the ports that iperf3 listens on.
    pub port: NonZeroU16,
    /// The program, if it is not `iperf3` on the hosts' `PATH`.
    pub iperf3: String,
}

impl Default for HostsPlan {
    fn default() -> Self {
        let number = |value| NonZeroU16::new(value).unwrap_or(NonZeroU16::MIN);
        Self {
            ciphers: Vec::new(),
            families: Vec::new(),
            sas: Vec::new(),
            protocols: vec![Protocol::Tcp],
            directions: vec![Direction::Forward],
            streams: vec![number(1)],
            baseline: true,
            seconds: number(30),
            repeats: number(1),
            write_bytes: 16 * 1024,
            datagram_bytes: 1300,
            udp_mbps: 0.0,
            port: number(5201),
            iperf3: "iperf3".to_owned(),
        }
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Tcp,
    Udp,
}
