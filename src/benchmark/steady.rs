//! One load, held for a while: a trial by itself, and a soak, which shows what a rekey costs.

use std::time::Duration;

use anyhow::anyhow;

use super::bench::{Attempt, Bench, Halt, Keep, Record, Rig};
use super::verdict::{self, Fault, warnings};
use super::{Event, Settings, advice};
use crate::measure::{Outcome, Request, Setup, TesterFaults};
use crate::result::soak::{Course, MAX_EPISODES, SoakResult};
use crate::result::trial::TrialResult;
use crate::result::{self, FORMAT, Purpose, TrialRecord};
use crate::tester::port::pacer::MAX_DEBT;

/// A sender on a busy machine often stalls for less.
const NOTABLE_STALL: Duration = Duration::from_millis(10);

/// Sends one load, after a probe if `probes`.
pub fn trial(
    rig: Rig,
    settings: &Settings,
    (request, probes): (&Request, bool),
    observer: &mut dyn FnMut(Event<'_>),
    keep: Keep<TrialResult>,
) -> Attempt<TrialResult> {
    let setup = rig.measurer.setup().clone();
    let result = |record: TrialRecord| TrialResult {
        format: FORMAT,
        engine: setup.engine.clone(),
        record,
        frame_bytes: result::frame_bytes(&setup.frames),
        send_only: false,
        reason: None,
        warnings: Vec::new(),
        ike: setup.ike.clone(),
        evidence: None,
        advice: Vec::new(),
    };
    let mut recorder = |_: &[TrialRecord], running: Option<&Outcome>| {
        if let Some(so_far) = running {
            keep(&|| result(TrialRecord::new(so_far, &setup.frames, Purpose::Full)));
        }
    };
    let mut bench = Bench::new(rig, settings, observer, &mut recorder);
    bench.warn(warnings::untimed(&setup).filter(|_| request.latency));
    let ending = (if probes { bench.begin() } else { Ok(()) }).and_then(|()| {
        let (outcome, _) = bench.measure(request, Purpose::Full, None, 0.0)?;
        for way in outcome.directions().filter(|way| verdict::fell_short(way)) {
            let [sent, offered] = [way.sent_rate(), way.offered].map(|it| setup.frames.mbps(it));
            let cause = match way.tester.socket_full {
                0 => "it, or its link, is the limit",
                _ => "the path took no more from its socket",
            };
            bench.warn(format!(
                "the generator sent only {sent} of the {offered} asked for: {cause}"
            ));
        }
        bench.warn(warnings::inexact_counts(&setup));
        let faults = bench.trials.last().map(warnings::from_tester);
        faults.into_iter().flatten().for_each(|warning| bench.warn(warning));
        if outcome.interrupted { Halt::on_signal() } else { Ok(()) }
    });
    bench.trials.retain(|trial| trial.purpose == Purpose::Full);
    let Record { mut trials, warnings, evidence, ike, halt } = bench.finish(ending);
    let reason = halt.as_ref().map(Halt::reason);
    let advice = advice::after_trials(evidence.as_ref(), &trials, setup.flows, settings);
    let data = trials.pop().map(|record| TrialResult {
        advice,
        reason,
        warnings,
        evidence,
        ike,
        ..result(record)
    });
    Attempt { data, halt }
}

/// Sends one load for a long time.
pub fn soak(
    rig: Rig,
    settings: &Settings,
    request: &Request,
    observer: &mut dyn FnMut(Event<'_>),
    keep: Keep<SoakResult>,
) -> Attempt<SoakResult> {
    let setup = rig.measurer.setup().clone();
    let result = |trials, outcome: Option<&Outcome>| SoakResult {
        format: FORMAT,
        frame_bytes: result::frame_bytes(&setup.frames),
        family: setup.family,
        engine: setup.engine.clone(),
        reason: None,
        warnings: Vec::new(),
        directions: outcome.into_iter().flat_map(Outcome::directions).map(Course::of).collect(),
        trials,
        rekeys: outcome
            .iter()
            .flat_map(|it| &it.rekeys)
            .flatten()
            .copied()
            .take(MAX_EPISODES)
            .collect(),
        ike: setup.ike.clone(),
        evidence: None,
        advice: Vec::new(),
    };
    let mut recorder = |trials: &[TrialRecord], running: Option<&Outcome>| {
        if let Some(so_far) = running {
            let record = || TrialRecord::new(so_far, &setup.frames, Purpose::Soak);
            keep(&|| result([trials, &[record()]].concat(), running));
        }
    };
    let mut bench = Bench::new(rig, settings, observer, &mut recorder);
    let mut whole = None;
    let ending = check(&setup, request).and_then(|()| {
        bench.warn(warnings::untimed(&setup).filter(|_| request.latency));
        bench.begin()?;
        let (outcome, _) = bench.measure(request, Purpose::Soak, None, 0.0)?;
        bench.check(whole.insert(outcome))
    });
    let outcome = whole.or(bench.broken_trial.take());
    for way in outcome.iter().flat_map(Outcome::directions) {
        explain(way, &setup).into_iter().for_each(|warning| bench.warn(warning));
    }
    let record = bench.finish(ending);
    let (has_begun, Record { trials, warnings, evidence, ike, halt }) =
        (record.has_begun(), record);
    let reason = halt.as_ref().map(Halt::reason);
    let advice = advice::after_trials(evidence.as_ref(), &trials, setup.flows, settings);
    let data =
        SoakResult { advice, reason, warnings, evidence, ike, ..result(trials, outcome.as_ref()) };
    Attempt { data: has_begun.then_some(data), halt }
}

fn check(setup: &Setup, request: &Request) -> Result<(), Halt> {
    let refusal = if !setup.exact {
        "the DUT's counters do not show the loss of each second: count on a port with -r"
    } else if request.load.0 < 1.0 || request.duration < Duration::from_secs(1) {
        "a soak sends at least one frame a second, for at least a second"
    } else {
        return Ok(());
    };
    Err(Halt::Unready(anyhow!(refusal)))
}

/// How many of a direction's `lost` frames the tester itself may have lost.
pub fn testers_loss(lost: u64, tester: &TesterFaults) -> u64 {
    lost.min(tester.receive_drops + tester.over_allowance + tester.unaccounted)
}

/// What the tester did to one direction of a soak, and how much of the loss that leaves.
fn explain(way: &Outcome, setup: &Setup) -> Vec<String> {
    let (tester, lost) = (&way.tester, way.lost());
    let (sent, ours) = (setup.frames.mbps(way.sent_rate()), testers_loss(lost, tester));
    // A signal is no shortfall.
    let fault = Fault::of_direction(way, 0.0).filter(|_| !way.interrupted);
    let mut sentences = Vec::from_iter(match fault {
        Some(Fault::Generator) => Some(format!(
            "The generator sent only {sent}: the gateway was not tested at the load asked for."
        )),
        Some(Fault::BackPressure) if tester.socket_full > 0 => Some(format!(
            "The path held the sender to {sent} by filling its socket, which hides its loss."
        )),
        Some(Fault::BackPressure) => Some(format!(
            "The gateway held the generator to {sent} with pause frames, which hide its loss."
        )),
        Some(Fault::Allowance) => Some(
            "The tester exceeded its cloud provider's allowance: the frames that this delayed or \
             dropped are not the gateway's."
                .to_owned(),
        ),
        Some(Fault::Unclear(doubt)) => {
            Some(format!("The tester may be at fault: {}.", doubt.explanation()))
        }
        Some(Fault::Receiver) if tester.pauses_sent > 0 => Some(
            "The tester's own receiver sent pause frames, which can make the gateway lose frames."
                .to_owned(),
        ),
        _ => None,
    });
    let direction = way.direction;
    if ours > 0 {
        let who = if tester.receive_drops >= ours { "own receiver" } else { "own ports" };
        let rest = match lost - ours {
            0 => "None of this loss can be blamed on the gateway.".to_owned(),
            rest => format!("The other {rest} were lost between the tester's ports."),
        };
        sentences.push(format!(
            "Of the {lost} frames lost in the {direction} direction, the tester's {who} may have \
             lost {ours}. {rest}"
        ));
    }
    let stall = Duration::from_secs_f64(tester.longest_stall_ms / 1e3);
    let made_up = way.offered.0 * stall.min(MAX_DEBT).as_secs_f64();
    if stall >= NOTABLE_STALL && lost > ours && made_up >= (lost - ours) as f64 {
        sentences.push(format!(
            "The generator of the {direction} direction stalled for {} ms, and then sent above the \
             load to catch up. A gateway near its limit may have lost frames for that reason.",
            stall.as_millis()
        ));
    }
    sentences
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::{Family, FrameSize, Pps};

    fn explained(lost: u64, tester: TesterFaults) -> String {
        let (offered, duration, sent) = (Pps(1000.0), Duration::from_secs(10), 10_000);
        let (received, forwarded) = (sent - lost, Pps((sent - lost) as f64 / 10.0));
        let way =
            Outcome { offered, duration, sent, received, forwarded, tester, ..Outcome::default() };
        explain(&way, &Setup::new(Family::Ipv4, FrameSize::MIN.into(), "")).join(" ")
    }

    #[test]
    fn a_soak_gives_each_party_only_its_own_loss() {
        let drops = |receive_drops| TesterFaults { receive_drops, ..TesterFaults::default() };
        assert_eq!([explained(100, drops(0)), explained(0, drops(5))], ["", ""]);
        assert!(explained(100, drops(100)).contains("lost 100. None of this loss"));
        assert!(explained(100, drops(60)).contains("receiver may have lost 60. The other 40"));
        assert!(explained(100, drops(3)).contains("receiver may have lost 3. The other 97"));
        let paused = explained(100, TesterFaults { pauses_sent: 9, ..drops(0) });
        assert!(paused.contains("sent pause frames") && !paused.contains("have lost"), "{paused}");
    }

    #[test]
    fn a_stall_is_named_only_if_catching_up_can_explain_the_loss() {
        let stalled = TesterFaults { longest_stall_ms: 80.0, ..TesterFaults::default() };
        assert!(explained(50, stalled).contains("stalled for 80 ms"));
        assert_eq!([explained(500, stalled), explained(0, stalled)], ["", ""]);
    }

    #[test]
    fn a_soak_with_an_outage_has_forwarded_what_arrived() {
        let (duration, forwarded) = (std::time::Duration::from_secs(10), Pps(30.0));
        let outcome =
            Outcome { duration, sent: 1000, received: 500, forwarded, ..Outcome::default() };
        let record =
            TrialRecord::new(&outcome, &crate::units::FrameSize::MIN.into(), Purpose::Soak);
        assert_eq!(record.forwarded_pps, Pps(50.0));
    }
}
