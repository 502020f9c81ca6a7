//! What a lab is made of.

use std::fmt;
use std::time::Duration;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::units::Mbps;
use crate::wire::esp::Cipher;

/// What the gateways do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Kind {
    /// An ESP tunnel between the DUT and the reference endpoint
    Esp,
    /// Plain routing, with no SAs
    Router,
}

/// Where the gateways run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    /// Namespaces if this kernel can do what the lab needs, else QEMU
    Auto,
    /// Network namespaces of this kernel
    Namespaces,
    /// Debian's kernel in QEMU, with KVM if that boots a guest
    Qemu,
    /// Debian's kernel in QEMU, with software emulation
    Emulated,
}

/// A place in the lab where commands can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Node {
    /// Has the ports eth2 and eth3
    Tester,
    /// The gateway under test
    Dut,
    /// The far end of the tunnel
    Reference,
    /// Joins the nodes of an ESP or QEMU lab; the tunnel link is its bridge "tunnel"
    Switch,
}

impl Node {
    pub const GATEWAYS: [Self; 2] = [Self::Dut, Self::Reference];
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Tester => "tester",
            Self::Dut => "dut",
            Self::Reference => "reference",
            Self::Switch => "switch",
        })
    }
}

/// A token bucket on each end of the link between the gateways.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limit {
    #[serde(rename = "mbps")]
    pub rate: Mbps,
    /// How long a full queue takes to drain.
    pub queue_seconds: f64,
    /// Charged for each frame on top of its length without FCS.
    pub overhead_bytes: u8,
}

impl Limit {
    /// FCS, preamble and the gap between frames: with this, the limit acts as a wire of its rate.
    pub const ETHERNET_OVERHEAD: u8 = 24;
}

/// All that can be chosen about a lab.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    /// Once a lab runs, this is never `Auto`, and `Qemu` means KVM.
    pub form: Form,
    /// None for plain routing.
    pub cipher: Option<Cipher>,
    pub limit: Option<Limit>,
    /// Of each link.
    pub queues: u8,
    /// Of each guest.
    pub cpus: u8,
    /// Of each guest.
    pub memory_mib: u16,
}

impl Shape {
    pub fn has_guests(&self) -> bool {
        matches!(self.form, Form::Qemu | Form::Emulated)
    }

    /// Plain routers in namespaces are cabled directly; all other labs go through bridges.
    pub fn has_switch(&self) -> bool {
        self.has_guests() || self.cipher.is_some()
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.cipher {
            Some(cipher) => write!(f, "an ESP tunnel ({cipher}) between two Linux gateways")?,
            None => f.write_str("two plain Linux routers")?,
        }
        f.write_str(match self.form {
            Form::Auto => "",
            Form::Namespaces => " in network namespaces",
            Form::Qemu => " in QEMU with KVM",
            Form::Emulated => " in QEMU with software emulation",
        })?;
        if let Some(limit) = self.limit {
            let queue = Duration::from_secs_f64(limit.queue_seconds);
            write!(f, ", limited to {} with a queue of {queue:?}", limit.rate)?;
            if limit.overhead_bytes > 0 {
                write!(f, " and {} bytes of overhead a frame", limit.overhead_bytes)?;
            }
        }
        Ok(())
    }
}
