//! What setting tunnels up, or rekeying them, costs the traffic in the others.

use std::ops::Range;
use std::thread;
use std::time::Duration;

use anyhow::Result;

use super::{TunnelRules, judge};
use crate::benchmark::bench::{Bench, Halt, Record, Rig};
use crate::benchmark::{Event, Settings};
use crate::measure::Request;
use crate::measure::ike::{TunnelMeasurer, TunnelTask};
use crate::result::Purpose;
use crate::result::tunnels::Disturbance;
use crate::units::Pps;

const SHORTEST: Duration = Duration::from_secs(1);

/// The load for the tunnels that are up, and what is done with the `others` meanwhile.
pub struct Churn {
    pub load: Pps,
    pub others: Range<u32>,
    pub setups_per_second: f64,
    pub rekeys_per_second: f64,
}

/// Returns the trials that were made, and the record of them.
pub fn measure(
    (rig, measurer): (Rig, &dyn TunnelMeasurer),
    (settings, rules): (&Settings, &TunnelRules),
    churn: &Churn,
    observer: &mut dyn FnMut(Event<'_>),
) -> (Vec<Disturbance>, Record) {
    let (mut found, mut recorder) = (Vec::new(), |_: &[_], _: Option<&_>| {});
    let mut bench = Bench::new(rig, settings, observer, &mut recorder);
    let ending = bench.begin().and_then(|()| {
        let steps = [
            ("nothing", None),
            ("set-ups", Some((TunnelTask::SetUp, churn.setups_per_second))),
            ("rekeys", Some((TunnelTask::Rekey, churn.rekeys_per_second))),
        ];
        // Only tunnels that were set up can be rekeyed.
        let mut others = churn.others.clone();
        for (during, work) in steps {
            let one = trial(
                &mut bench,
                measurer,
                rules,
                (churn.load, during),
                work.map(|(task, rate)| (task, rate, others.clone())),
            )?;
            let has_failed = one.handshakes.as_ref().is_some_and(|it| !it.failures.is_empty());
            others.end = one.handshakes.as_ref().map_or(others.end, |it| others.start + it.tunnels);
            found.push(one);
            if has_failed {
                bench.warn(format!("Some of the {during} failed under this load."));
                break;
            }
        }
        Ok(())
    });
    (found, bench.finish(ending))
}

/// The handshakes last as long as the traffic.
fn trial(
    bench: &mut Bench,
    measurer: &dyn TunnelMeasurer,
    rules: &TunnelRules,
    (load, during): (Pps, &str),
    work: Option<(TunnelTask, f64, Range<u32>)>,
) -> Result<Disturbance, Halt> {
    let mut duration = rules.trial;
    let round = work.map(|(task, rate, tunnels)| {
        let count = ((rate * rules.trial.as_secs_f64()).ceil() as u32).min(tunnels.len() as u32);
        duration = Duration::from_secs_f64(f64::from(count) / rate).max(SHORTEST);
        rules.round(
            task,
            tunnels.start..tunnels.start + count,
            Some(f64::from(count) / duration.as_secs_f64()),
        )
    });
    let request = Request { latency: bench.setup().timed, ..Request::new(load, duration) };
    let (traffic, handshakes) = thread::scope(|scope| {
        let handshakes = round.as_ref().map(|round| scope.spawn(|| measurer.negotiate(round)));
        let traffic = bench.trial(&request, Purpose::Full, 0.0);
        (
            traffic,
            handshakes.map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))),
        )
    });
    traffic?;
    let handshakes = handshakes.transpose()?.zip(round).map(|(all, round)| {
        judge::trial(
            &all,
            (round.rate.unwrap_or_default(), round.tunnels.len() as u32),
            measurer.daemons(),
        )
    });
    let traffic = bench.trials.iter().rfind(|it| it.purpose == Purpose::Full).cloned();
    Ok(Disturbance {
        during: during.to_owned(),
        handshakes,
        traffic: traffic.expect("the trial was recorded"),
    })
}
