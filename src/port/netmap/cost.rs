//! The engine's cost a frame, for `benches/netmap_cost.rs`.

use std::time::Duration;

use anyhow::{Result, bail};

use super::model::{Build, Model};
use crate::internals::{cost_through, stream};
use crate::port::{Engine, Role, Sender};
use crate::units::Family;

/// Nanoseconds to pace, write and hand over one frame, the model's own bookkeeping included.
pub fn netmap_cost(family: Family, payload: u64, flows: u32, duration: Duration) -> Result<f64> {
    let role = Role {
        engine: Engine::Netmap,
        senders: 1,
        counts: false,
        counting_cpus: Vec::new(),
        uses_vlan: false,
        mixes_sizes: false,
        jumbo: false,
        patience: Duration::ZERO,
    };
    let mut port = Model::new(Build { is_plugged: false, ..Build::default() }).open("a", &role)?;
    let [Sender::Ring(ring)] = &mut port.senders[..] else { bail!("the model has one ring") };
    cost_through(&mut **ring, &stream(family, payload, flows)?, duration)
}
