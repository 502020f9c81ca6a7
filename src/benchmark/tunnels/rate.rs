//! The search for the highest rate of set-ups, or of rekeys.

use anyhow::Result;

use super::TunnelRules;
use super::judge::{self, TOLERANCE};
use crate::benchmark::verdict::tunnels;
use crate::measure::ike::{TunnelMeasurer, TunnelTask};
use crate::result::tunnels::{RateTrial, TunnelRate};

const FIRST_RATE: f64 = 2.0;
const LOWEST_RATE: f64 = 0.25;
/// With fewer, one slow handshake would decide a trial.
const FEWEST_TUNNELS: u32 = 6;

/// No tunnel is up at the start. `tell` gets the result after each trial, and the last word is its.
pub fn search(
    measurer: &dyn TunnelMeasurer,
    (rules, task): (&TunnelRules, TunnelTask),
    tell: &mut dyn FnMut(&TunnelRate),
) -> Result<()> {
    let (mut trials, mut passed, mut failed) = (Vec::<RateTrial>::new(), 0.0, f64::INFINITY);
    let (mut rate, mut are_up) = (FIRST_RATE.min(rules.max_rate), false);
    loop {
        if task == TunnelTask::Rekey && !std::mem::replace(&mut are_up, true) {
            rules.bring_up(measurer, rules.limit)?;
        }
        let count =
            ((rate * rules.trial.as_secs_f64()).ceil() as u32).max(FEWEST_TUNNELS).min(rules.limit);
        let handshakes = measurer.negotiate(&rules.round(task, 0..count, Some(rate)))?;
        let trial = judge::trial(&handshakes, (rate, count), measurer.daemons());
        if task == TunnelTask::SetUp || !trial.failures.is_empty() {
            measurer.hang_up()?;
            are_up = false;
        }
        let has_more_daemons = trial.spoiled_by.is_some() && measurer.add_daemons()?;
        are_up &= !has_more_daemons;
        if !has_more_daemons {
            *if trial.passed { &mut passed } else { &mut failed } = rate;
        }
        trials.push(trial);
        let next = next_rate(passed, failed, rules.max_rate)
            .map(|next| if has_more_daemons { rate } else { next });
        tell(&tunnels::of_rate(trials.clone(), next.is_none()));
        let Some(next) = next else { return measurer.hang_up() };
        rate = next;
    }
}

/// It climbs from below, since the gateway may be in service.
fn next_rate(passed: f64, failed: f64, most: f64) -> Option<f64> {
    if failed.is_infinite() {
        (passed < most).then_some((2.0 * passed).min(most))
    } else if passed == 0.0 {
        Some(failed / 2.0).filter(|&rate| rate >= LOWEST_RATE)
    } else {
        (failed > passed * (1.0 + TOLERANCE)).then_some((passed * failed).sqrt())
    }
}
