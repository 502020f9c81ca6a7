//! Whether a gateway kept up with a round of handshakes, and who fell behind if not. No I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::benchmark::median;
use crate::measure::Percentiles;
use crate::measure::ike::{Handshake, IkeFailure};
use crate::result::LimitedBy;
use crate::result::tunnels::RateTrial;

/// Tunnels may be finished this much more slowly than they are begun.
pub const TOLERANCE: f64 = 0.05;

/// `handshakes` were begun at `rate`, and `planned` were to be.
pub fn trial(handshakes: &[Handshake], (rate, planned): (f64, u32), daemons: usize) -> RateTrial {
    let growth = |time: fn(&Handshake) -> Duration| growth(handshakes, rate, time);
    let (all, own) = (growth(|it| it.first_frame), growth(|it| it.negotiation - it.gateway_time));
    let unanswered = handshakes.iter().map(|it| it.unanswered).sum();
    let good = Vec::from_iter(handshakes.iter().filter(|it| it.failure.is_none()));
    let passed = good.len() == planned as usize && unanswered == 0 && all <= TOLERANCE;
    let is_own = |failure: &IkeFailure| matches!(failure, IkeFailure::Own(_));
    let failures = || handshakes.iter().filter_map(|it| it.failure.as_ref());
    let was_ours = !passed
        && unanswered == 0
        && failures().all(is_own)
        && (failures().any(is_own) || own > all / 2.0);
    let answered = Vec::from_iter(handshakes.iter().filter(|it| it.unanswered == 0));
    let times = |time: fn(&Handshake) -> Duration| milliseconds(good.iter().map(|it| time(it)));
    let early_and_late = thirds(&answered, |it| it.gateway_time);
    RateTrial {
        offered_per_second: rate,
        completed_per_second: rate / (1.0 + all.max(0.0)) * good.len() as f64
            / handshakes.len().max(1) as f64,
        tunnels: handshakes.len() as u32,
        passed,
        spoiled_by: was_ours.then_some(LimitedBy::Generator),
        daemons,
        failures: causes(handshakes),
        unanswered,
        cookies: handshakes.iter().filter(|it| it.had_cookie).count() as u32,
        gateway_fell_behind: early_and_late.is_some_and(|(early, late, _)| {
            (late - early) * rate / handshakes.len() as f64 > TOLERANCE / 2.0
        }),
        negotiation_ms: times(|it| it.negotiation),
        gateway_ms: times(|it| it.gateway_time),
        first_frame_ms: times(|it| it.first_frame),
    }
}

/// How many failed, by cause.
pub fn causes(handshakes: &[Handshake]) -> BTreeMap<String, u32> {
    let mut causes = BTreeMap::new();
    for failure in handshakes.iter().filter_map(|it| it.failure.as_ref()) {
        *causes.entry(failure.to_string()).or_default() += 1;
    }
    causes
}

/// The seconds that `time` gains in each second of a trial. It is 0 for whoever keeps up.
fn growth(handshakes: &[Handshake], rate: f64, time: fn(&Handshake) -> Duration) -> f64 {
    let all = Vec::from_iter(handshakes);
    thirds(&all, time).map_or(0.0, |(early, late, apart)| (late - early) * rate / apart)
}

/// The median seconds of the first third and of the last, and how many places apart those lie.
fn thirds(all: &[&Handshake], time: fn(&Handshake) -> Duration) -> Option<(f64, f64, f64)> {
    let third = all.len().div_ceil(3);
    let middle = |some: &[&Handshake]| median(some.iter().map(|it| time(it).as_secs_f64()));
    let apart = Some(all.len() - third).filter(|&apart| apart > 0)?;
    Some((middle(&all[..third])?, middle(&all[apart..])?, apart as f64))
}

fn milliseconds(times: impl Iterator<Item = Duration>) -> Percentiles {
    let mut all = Vec::from_iter(times.map(|time| time.as_micros() as f64 / 1e3));
    all.sort_by(f64::total_cmp);
    let at = |share: f64| {
        all.get(((all.len() as f64 * share).ceil() as usize).saturating_sub(1))
            .copied()
            .unwrap_or(0.0)
    };
    let mean = all.iter().sum::<f64>() / all.len().max(1) as f64;
    Percentiles {
        min: at(0.0),
        mean,
        p50: at(0.5),
        p90: at(0.9),
        p99: at(0.99),
        p999: at(0.999),
        max: at(1.0),
    }
}
