//! How many tunnels a gateway holds at once.

use anyhow::Result;

use super::{TunnelRules, judge};
use crate::benchmark::verdict::tunnels;
use crate::measure::ike::{TunnelMeasurer, TunnelTask};
use crate::result::tunnels::TunnelCapacity;

/// No tunnel is up at the start. `memory` reads what the gateway uses, if that can be done.
pub fn measure(
    measurer: &dyn TunnelMeasurer,
    rules: &TunnelRules,
    memory: &dyn Fn() -> Option<u64>,
) -> Result<TunnelCapacity> {
    let before = memory();
    let mut built = measurer.negotiate(&rules.round(TunnelTask::SetUp, 0..rules.limit, None))?;
    // A gateway that is full may make room by dropping its oldest tunnels.
    let checked =
        measurer.negotiate(&rules.round(TunnelTask::Check, 0..built.len() as u32, None))?;
    let mut dropped = 0;
    for (handshake, check) in built.iter_mut().zip(checked) {
        dropped += usize::from(handshake.failure.is_none() && check.failure.is_some());
        handshake.failure = handshake.failure.take().or(check.failure);
    }
    let tunnels = built.iter().filter(|it| it.failure.is_none()).count() as u32;
    let growth = memory().zip(before).and_then(|(after, before)| after.checked_sub(before));
    measurer.hang_up()?;
    let (limited_by, verdict) = tunnels::of_capacity(&built, rules.limit, dropped);
    let bytes_per_tunnel = growth
        .filter(|&bytes| bytes > 0 && tunnels > 0)
        .map(|bytes| (bytes as f64 / f64::from(tunnels)).round());
    Ok(TunnelCapacity {
        tunnels,
        limited_by,
        verdict,
        bytes_per_tunnel,
        failures: judge::causes(&built),
    })
}
