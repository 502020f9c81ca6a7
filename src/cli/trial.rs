//! `equilibrium trial`: one load, once.

use std::time::Duration;

use anyhow::{Result, bail};
use clap::{ArgGroup, Args};

use super::Exit;
use super::search::{FrameArgs, SourceArgs, text, values};
use super::tester::TesterArgs;
use crate::console;
use crate::measure::{Direction, Outcome, Request, Setup};
use crate::result::{Purpose, Throughput, TrialRecord};
use crate::units::{FrameMix, Mbps, Pps};
use crate::verdict::{self, percent};

/// Run one trial at one load
#[derive(Args, Debug)]
#[command(group = ArgGroup::new("load").required(true))]
#[command(after_help = "Example:\n  equilibrium trial -t eth2 -r eth3 --mbps 500 --seconds 10")]
pub struct TrialArgs {
    /// The load in frames a second, like 20000 or 1.2M
    #[arg(long, value_name = "N", group = "load", value_parser = values::frame_rate)]
    pps: Option<Pps>,
    /// The load in Mb/s of frames without FCS, like 500 or 2.5G
    #[arg(long, value_name = "N", group = "load", value_parser = values::bit_rate)]
    mbps: Option<Mbps>,
    /// How long to send
    #[arg(long, value_name = "N", default_value = "10", value_parser = values::time)]
    seconds: Duration,
    /// Measure delay as well
    #[arg(long)]
    latency: bool,
    /// Send the trial's frames alone, without first waiting for one to come through
    #[arg(long)]
    no_probe: bool,
    /// Only send, with no -r: something else counts
    #[arg(long, conflicts_with_all = ["receive", "simulate", "counters_host", "latency"])]
    send_only: bool,
    /// Print one JSON document in place of the text
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    tester: TesterArgs,
    #[command(flatten)]
    frames: FrameArgs,
    #[command(flatten)]
    source: SourceArgs,
}

pub fn run(args: TrialArgs) -> Result<Exit> {
    let (tester, family) = (&args.tester, args.tester.family());
    let frames = args.frames.frames(family)?;
    let load = args.pps.or(args.mbps.map(|rate| frames.pps(rate))).unwrap_or_default();
    let mut measurer = match args.send_only {
        true => tester.open(tester.flows(family)?, frames.clone(), tester.direction())?,
        false => args.source.open(tester, frames.clone())?,
    };
    if !args.no_probe {
        let probe = measurer.probe(tester.patience())?;
        if let Some(failure) = probe.failure {
            bail!(failure);
        }
        if let Some(mtu) = probe.path_mtu {
            console::note(format_args!(
                "Warning: frames are fragmented on the way, where the MTU is {mtu}"
            ));
        }
    }
    let outcome =
        measurer.measure(&Request { latency: args.latency, ..Request::new(load, args.seconds) })?;
    let ways = Vec::from_iter([&outcome].into_iter().chain(outcome.other_direction.as_deref()));
    for remark in ways.iter().flat_map(|way| remarks(way, measurer.setup())) {
        console::note(format_args!("Warning: {remark}"));
    }
    if args.json {
        let record = TrialRecord::new(&outcome, &frames, Purpose::Full);
        console::say_json(&Document {
            format: crate::result::FORMAT,
            engine: &measurer.setup().engine,
            record,
        })?;
    } else {
        ways.iter().flat_map(|way| describe(way, &frames, !args.send_only)).for_each(console::say);
    }
    Ok(Exit::Success)
}

#[derive(serde::Serialize)]
struct Document<'a> {
    format: u32,
    engine: &'a str,
    #[serde(flatten)]
    record: TrialRecord,
}

fn describe(outcome: &Outcome, frames: &FrameMix, counted: bool) -> Vec<String> {
    let rate = |pps| text::rate(Throughput::new(pps, frames));
    let way = if outcome.direction == Direction::Reverse { ", in reverse" } else { "" };
    let mut lines = vec![
        format!(
            "Offered   {} for {:.2} s{way}; rates count frames without FCS",
            rate(outcome.offered),
            outcome.duration.as_secs_f64()
        ),
        format!("Sent      {} frames at {}", outcome.sent, rate(outcome.sent_rate())),
    ];
    if counted {
        let share = percent(outcome.lost() as f64 / outcome.sent.max(1) as f64);
        lines.push(format!(
            "Received  {} frames; lost {} ({share})",
            outcome.received,
            outcome.lost()
        ));
        lines.push(format!("Forwarded {}", rate(outcome.forwarded)));
    }
    if let Some(latency) = &outcome.latency {
        lines.extend([format!("Latency   {}", text::latency(latency)), text::stamping(latency)]);
    }
    lines
}

/// What makes the counts mean less than they seem to.
fn remarks(outcome: &Outcome, setup: &Setup) -> Vec<String> {
    let Setup { frames, exact, flows, .. } = setup;
    let mut remarks = Vec::new();
    if verdict::fell_short(outcome) {
        let (sent, offered) = (frames.mbps(outcome.sent_rate()), frames.mbps(outcome.offered));
        remarks.push(format!("the generator sent only {sent} of the {offered} asked for: it, or its link, is the limit"));
    }
    if !exact {
        remarks.push("the counts come from the DUT's counters, and are not exact".to_owned());
    }
    let (tester, damage) = (outcome.tester, outcome.damage);
    let is_telling =
        verdict::warnings::silence_is_beyond_chance(outcome.sent, outcome.lost(), *flows);
    let counts = [
        (
            tester.transmit_drops,
            "frames were dropped by the transmit port, and are not counted as sent",
        ),
        (
            tester.receive_drops,
            "of the lost frames may have been dropped by the tester's receiver, not the device",
        ),
        (tester.pauses_received + tester.pauses_sent, "pause frames held the traffic back"),
        (damage.duplicated, "frames were duplicated"),
        (damage.reordered, "frames were reordered"),
        (damage.corrupted, "frames were corrupted"),
        (damage.fragmented, "frames arrived in fragments"),
        (if is_telling { damage.silent_flows } else { 0 }, "flows got nothing through"),
    ];
    remarks.extend(
        counts
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, what)| format!("{count} {what}")),
    );
    remarks
}
