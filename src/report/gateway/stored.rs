//! What a sweep or a search stored, in the terms of the report.

use std::time::Duration;

use anyhow::Result;
use serde_json::Value;

use super::{Entry, GatewayResults, Run, condition};
use crate::report::{Report, Reportable, figure, text};
use crate::result::store::{Dimension, Labels, MAX_POINTS, Manifest, Measurement, RunKind, Stored};
use crate::result::{Purpose, SearchResult, Throughput};
use crate::units::{FrameMix, FrameSize};

impl Reportable for Measurement {
    fn report(stored: &Stored<Self>) -> Result<Report> {
        let mut report = results(stored).report()?;
        if stored.manifest.kind == RunKind::Search {
            report.has_trials = stored.data().next().is_some();
            report.document.heading("Trials");
            report.document.table(text::trials(stored.data().flat_map(|data| &data.result.trials)));
        }
        Ok(report)
    }

    fn unfinished(&self) -> Option<String> {
        self.result.reason.clone()
    }
}

/// The points that a search's own document stands for. What it does not say is zero.
pub fn of_saved_search(mut result: SearchResult, settings: &Value) -> Vec<(String, Measurement)> {
    let sizes = result
        .frame_mix
        .iter()
        .copied()
        .chain(result.frame_mix.is_empty().then_some(result.frame_bytes));
    let frames = sizes
        .map(|bytes| FrameSize::new(bytes.into()))
        .collect::<Result<_>>()
        .and_then(FrameMix::new);
    let frames = frames.unwrap_or(FrameSize::MIN.into());
    let payload = || {
        format!(
            "payload-{}",
            frames.largest().max(FrameSize::smallest(result.family)).payload_bytes(result.family)
        )
    };
    let size = settings["size"].as_str().map_or_else(payload, str::to_owned);
    let label =
        result.cipher.map_or((Dimension::Size, size), |it| (Dimension::Cipher, it.to_string()));
    let full = result.trials.iter().filter(|trial| trial.purpose == Purpose::Full);
    let longest = (full.map(|trial| trial.seconds).fold(0.0, f64::max) * 10.0).round() / 10.0;
    let planned = serde_json::from_value::<Duration>(settings["search"]["trial"].clone());
    let is_repeated = result.repeats.is_some();
    let mut rates = result.repeats.take().map_or(vec![result.equilibrium], |repeats| repeats.runs);
    if is_repeated && result.reason.is_some() && !rates.contains(&None) {
        rates.push(None);
    }
    let mut one = Measurement {
        labels: Labels([label.clone()].into()),
        sas: None,
        pinned: None,
        flows: 0,
        trial_seconds: planned.map_or(longest, |trial| trial.as_secs_f64()),
        router_mode: settings["search"]["router_mode"] == true,
        line_rate: Throughput::new(frames.line_rate(result.link_mbps), &frames),
        exact: settings["counters"].is_null(),
        result,
        curve: Vec::new(),
        transcript: String::new(),
    };
    // The trials of all repeats go with the first.
    let run = |equilibrium: Option<Throughput>| {
        let reason = match equilibrium {
            Some(_) => one.result.reason.clone().filter(|_| !is_repeated),
            None => Some(one.result.reason.clone().unwrap_or_else(|| "it has no result".into())),
        };
        let trials = std::mem::take(&mut one.result.trials);
        let result = SearchResult { equilibrium, reason, trials, ..one.result.clone() };
        (label.1.clone(), Measurement { result, ..one.clone() })
    };
    rates.into_iter().take(MAX_POINTS).map(run).collect()
}

fn results(stored: &Stored<Measurement>) -> GatewayResults {
    let (gaps, Stored { manifest, points, .. }) = (stored.gaps(), stored);
    // A search that was cut short has a lower bound. Beside whole ones, that would mislead.
    let takes_partial = manifest.kind == RunKind::Search && points.len() == 1;
    let simulated = !manifest.settings["model"].is_null();
    let last = points.iter().map(|point| &point.started).max().unwrap_or(&manifest.started);
    let setup = vec![
        ("Started".to_owned(), manifest.started.clone()),
        ("Last point started".to_owned(), last.clone()),
        ("Measured with".to_owned(), format!("equilibrium {}", manifest.version)),
    ];

    let mut points = points.iter().peekable();
    let mut entries = Vec::new();
    for name in &manifest.series {
        let mut entry = Entry { name: name.clone(), ..Entry::default() };
        while let Some(point) = points.next_if(|point| point.series == *name) {
            let Some(measurement) =
                point.data.as_ref().filter(|_| point.error.is_none() || takes_partial)
            else {
                continue;
            };
            if entry.runs.is_empty() {
                entry = describe(name, measurement);
            }
            entry.runs.extend(run(point.repeat, measurement.clone()));
        }
        entries.push(entry);
    }
    let caveat = "These figures come from a modelled gateway. No packet was sent.";
    GatewayResults {
        title: manifest.title.clone().unwrap_or_else(|| "Gateway throughput".to_owned()),
        introduction: (manifest.description.iter())
            .flat_map(|text| text.split("\n\n"))
            .chain(simulated.then_some(caveat))
            .map(str::to_owned)
            .collect(),
        entries,
        setup,
        configuration: configuration(manifest),
        gaps,
    }
}

fn describe(name: &str, measurement: &Measurement) -> Entry {
    let result = &measurement.result;
    let one_size = result.frame_mix.is_empty();
    let frame = format!("{} B{}", result.frame_bytes, if one_size { "" } else { " on average" });

    let counting = if measurement.exact { condition::AT_RECEIVER } else { condition::AT_DUT };
    let mut conditions = vec![
        (condition::FRAME, frame),
        (condition::FAMILY, result.family.to_string()),
        (condition::DIRECTION, result.direction.to_string()),
        (condition::LINK, format!("{} Mb/s", figure(result.link_mbps.0))),
        (condition::SEARCH, result.search.to_string()),
        (condition::TRIAL, format!("{} s", measurement.trial_seconds)),
        (condition::TOLERANCE, format!("{}%", figure(100.0 * result.tolerance))),
        (condition::ENGINE, result.engine.clone()),
        (condition::COUNTING, counting.to_owned()),
    ];
    conditions.retain(|&(name, _)| name != condition::TRIAL || measurement.trial_seconds > 0.0);
    conditions
        .extend((measurement.flows > 0).then(|| (condition::FLOWS, measurement.flows.to_string())));
    let rule = result.goals.first().filter(|it| it.duration_sum_seconds > it.final_trial_seconds);
    conditions.extend(rule.map(|goal| {
        let (ratio, sum) = (figure(100.0 * goal.exceed_ratio), goal.duration_sum_seconds);
        ("the exceed ratio", format!("{ratio}% of {sum} s"))
    }));
    conditions.extend(measurement.sas.map(|sas| ("the number of SAs", sas.to_string())));
    let pinning = measurement.pinned.map(|pinned| if pinned { "on" } else { "off" });
    conditions.extend(pinning.map(|pinning| ("the pinning", pinning.to_owned())));
    let far_end = if text::has_peer(&result.trials) { "the tester" } else { "a gateway" };
    conditions.extend(result.trials.first().map(|_| ("the far end", far_end.to_owned())));
    conditions.extend(result.ike.iter().flat_map(condition::of_ike));
    let evidence = result.evidence.as_ref();
    conditions.extend(evidence.map(|seen| ("the traffic", seen.encryption.label().to_owned())));
    let dut = evidence.and_then(|seen| seen.gateways.iter().find(|gateway| gateway.role == "dut"));
    Entry {
        name: name.to_owned(),
        labels: measurement.labels.clone(),
        in_kpps: measurement.router_mode,
        frame_bytes: one_size.then_some(result.frame_bytes),
        sas: measurement.sas,
        line_rate: Some(measurement.line_rate),
        tunnel_ceiling: result.tunnel_ceiling,
        conditions,
        system: dut.map(|dut| dut.machine.os.clone()),
        runs: Vec::new(),
    }
}

fn run(repeat: u32, measurement: Measurement) -> Option<Run> {
    let Measurement { result, curve, transcript, router_mode, .. } = measurement;
    // Further digits would be those of the division, not of the measurement.
    let in_unit = |rate: Throughput| {
        let value = if router_mode { rate.pps.0 / 1e3 } else { rate.mbps.0 };
        let scale = if value < 10.0 { 1e6 } else { 1e3 };
        (value * scale).round() / scale
    };
    let trials = result.trials.iter().chain(&curve);
    let curve = trials.filter(|trial| matches!(trial.purpose, Purpose::Short | Purpose::Full));
    let curve = curve.map(|trial| {
        let sent = Throughput { mbps: trial.sent_mbps, pps: trial.sent_pps };
        let forwarded = Throughput { mbps: trial.forwarded_mbps, pps: trial.forwarded_pps };
        (in_unit(sent), in_unit(forwarded))
    });
    let mtu = result.path_mtu.map(|mtu| format!("The path's MTU is {mtu}"));
    let path = mtu.into_iter().chain(text::live_path(&result)).collect();
    Some(Run {
        repeat,
        value: in_unit(result.equilibrium?),
        maximum: Some(in_unit(result.maximum_seen)),
        throughput: result.equilibrium,
        limited_by: Some(result.limited_by),
        curve: curve.collect(),
        verdict: result.verdict,
        warnings: result.warnings,
        loss_ratios: result.loss_ratios,
        goals: result.goals,
        latency: result.latency,
        path,
        advice: result.advice.iter().map(text::next_step).collect(),
        evidence: result.evidence,
        transcript: Some(transcript).filter(|text| !text.is_empty()),
    })
}

pub fn configuration(manifest: &Manifest) -> Vec<(String, String)> {
    let words = manifest.command.iter().map(|word| shlex::try_quote(word).unwrap_or_default());
    let command = format!("equilibrium {}", words.collect::<Vec<_>>().join(" "));
    let mut plan = manifest.settings["plan"].clone();
    if let Some(Value::Object(sweep)) = plan.get_mut("sweep") {
        sweep.insert("repeats".to_owned(), manifest.repeats.into());
    }
    let model = Some(&manifest.settings["model"]).filter(|model| !model.is_null());
    [
        ("The command", Some(command).filter(|_| !manifest.command.is_empty())),
        (
            "The plan, with defaults and without keys",
            toml::to_string(&plan).ok().filter(|text| !text.is_empty()),
        ),
        ("The model", model.map(Value::to_string)),
    ]
    .into_iter()
    .filter_map(|(name, text)| Some((name.to_owned(), text?)))
    .collect()
}
