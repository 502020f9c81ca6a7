//! The text and the page of a trial, a soak and the self-test.

use anyhow::Result;

use super::gateway::{condition, configuration};
use super::{
    Document, Line, LineChart, Mark, Report, Reportable, Series, Table, figure, some, text,
};
use crate::benchmark::verdict::percent;
use crate::measure::Direction;
use crate::measure::ike::Negotiated;
use crate::result::advice::NextStep;
use crate::result::evidence::Evidence;
use crate::result::selftest::SelfTest;
use crate::result::soak::{self, Course, SoakResult};
use crate::result::store::{Manifest, Stored};
use crate::result::trial::TrialResult;
use crate::result::{LimitedBy, Throughput, TrialRecord};

const MAX_LOSSY_SECONDS_LISTED: usize = 100;
const MAX_MARKS: usize = 600;

impl Document {
    /// Adds when and how a run was made.
    pub(super) fn origin(&mut self, run: &Manifest) {
        self.heading("Set-up");
        let version = format!("equilibrium {}", run.version);
        self.facts(vec![
            ("Started".into(), run.started.clone()),
            ("Measured with".into(), version),
        ]);
        configuration(run).into_iter().for_each(|(name, text)| self.code(name, text));
    }
}

/// What the three have in common.
#[derive(Default)]
struct Sheet<'a> {
    title: &'a str,
    lines: Vec<String>,
    reason: Option<&'a String>,
    warnings: &'a [String],
    evidence: Option<&'a Evidence>,
    advice: &'a [NextStep],
    ike: Option<&'a Negotiated>,
    chart: Option<LineChart>,
    series: Vec<Series>,
}

fn report<'a, T>(stored: &'a Stored<T>, sheet: fn(&'a T) -> Sheet<'a>) -> Result<Report> {
    let Some(mut sheet) = stored.data().next().map(sheet) else { return Ok(Report::default()) };
    let reason = stored.points.iter().find_map(|point| point.error.as_ref()).or(sheet.reason);
    let ending = reason.map(|reason| format!("It ended early: {reason}"));
    let gaps = Vec::from_iter(ending.into_iter().chain(stored.left_out.iter().cloned()));
    sheet.lines.splice(..0, sheet.ike.into_iter().flat_map(text::negotiated));
    sheet.lines.extend(sheet.evidence.into_iter().flat_map(text::evidence));
    sheet.lines.extend(text::advice(sheet.advice));
    let (mut document, text) = (Document::new(sheet.title), sheet.lines.join("\n"));
    document.warnings([&gaps, sheet.warnings].concat());
    document.table(Report { series: sheet.series.clone(), ..Report::default() }.table());
    document.charts("loss", sheet.chart);
    document.code("The result", &text);
    for gateway in sheet.evidence.iter().flat_map(|seen| &seen.gateways) {
        document.heading(text::role(gateway));
        document.facts(
            gateway.machine.facts().into_iter().map(|(name, is)| (name.into(), is)).collect(),
        );
    }
    document.origin(&stored.manifest);
    let (series, may_lack_series, files) = (sheet.series, !gaps.is_empty(), Vec::new());
    Ok(Report { document, series, files, gaps, may_lack_series, has_trials: true, text })
}

/// The rate that `way` forwarded, or sent if nothing counted.
fn rate_series(kind: &str, frame_bytes: u16, way: &TrialRecord, is_counted: bool) -> Series {
    let (verb, rate) =
        if is_counted { ("forwarded", way.forwarded_mbps) } else { ("sent", way.sent_mbps) };
    let conditions = [
        (condition::FRAME, format!("{frame_bytes} B")),
        (condition::TRIAL, format!("{:.1} s", way.seconds)),
        ("the load", format!("{} Mb/s", figure(way.offered_mbps.0))),
    ];
    Series {
        name: format!("{kind}.{}.{verb}", way.direction),
        unit: "Mb/s".to_owned(),
        values: vec![rate.0],
        limited_by: way.spoiled_by,
        lower_bound: way.spoiled_by.is_some(),
        conditions: conditions.map(|(name, is)| (name.to_owned(), is)).into(),
    }
}

fn latency_lines(prefix: &str, way: &TrialRecord) -> Vec<String> {
    let lines = |latency| [format!("{prefix}{}", text::latency(latency)), text::stamping(latency)];
    way.latency.iter().flat_map(lines).collect()
}

impl Reportable for TrialResult {
    fn report(stored: &Stored<Self>) -> Result<Report> {
        report(stored, |trial| {
            let (ways, is_counted) = (|| trial.record.directions(), !trial.send_only);
            Sheet {
                title: "One trial",
                lines: ways().flat_map(|way| trial_lines(way, is_counted)).collect(),
                reason: trial.reason.as_ref(),
                warnings: &trial.warnings,
                evidence: trial.evidence.as_ref(),
                advice: &trial.advice,
                ike: trial.ike.as_ref(),
                series: ways()
                    .map(|way| rate_series("trial", trial.frame_bytes, way, is_counted))
                    .collect(),
                chart: None,
            }
        })
    }
}

fn trial_lines(way: &TrialRecord, is_counted: bool) -> Vec<String> {
    let rate = |mbps, pps| text::rate(Throughput { mbps, pps });
    let reverse = match (way.peer, way.direction) {
        (Some(_), _) => format!(", for the DUT to {}", text::direction_of(way)),
        (None, Direction::Reverse) => ", in reverse".to_owned(),
        (None, _) => String::new(),
    };
    let offered = rate(way.offered_mbps, way.offered_pps);
    let mut lines = vec![
        format!(
            "Offered   {offered} for {:.2} s{reverse}; rates count frames without FCS",
            way.seconds
        ),
        format!("Sent      {} frames at {}", way.sent, rate(way.sent_mbps, way.sent_pps)),
    ];
    if is_counted {
        let share = percent(way.loss_ratio());
        lines.push(format!("Received  {} frames; lost {} ({share})", way.received, way.lost));
        lines.push(format!("Forwarded {}", rate(way.forwarded_mbps, way.forwarded_pps)));
    }
    [lines, latency_lines("Latency   ", way), text::peer_work([way].into_iter()), text::hosts(way)]
        .concat()
}

impl Reportable for SoakResult {
    fn report(stored: &Stored<Self>) -> Result<Report> {
        report(stored, |soak| {
            let ways = || soak.run().into_iter().flat_map(TrialRecord::directions);
            let lines = |(way, course)| soak_lines(soak.frame_bytes, way, course);
            Sheet {
                title: "Soak",
                lines: ways()
                    .zip(&soak.directions)
                    .flat_map(lines)
                    .chain(rekey_line(soak))
                    .collect(),
                reason: soak.reason.as_ref(),
                warnings: &soak.warnings,
                evidence: soak.evidence.as_ref(),
                advice: &soak.advice,
                ike: soak.ike.as_ref(),
                series: ways()
                    .map(|way| rate_series("soak", soak.frame_bytes, way, true))
                    .collect(),
                chart: Some(LineChart {
                    title: "Loss over time".to_owned(),
                    x_axis: "Time (s)".to_owned(),
                    y_axis: "Frames lost (%)".to_owned(),
                    lines: soak.directions.iter().map(loss_line).collect(),
                    events: soak.rekeys.iter().map(|it| it.second as f64).collect(),
                    event_means: "rekey".to_owned(),
                    ..LineChart::default()
                }),
            }
        })
    }
}

fn rekey_line(soak: &SoakResult) -> Option<String> {
    let seconds = Vec::from_iter(soak.rekeys.iter().map(|it| it.second.to_string()));
    Some(match soak.run()?.rekeys? {
        0 => "Rekeys: none, so this soak says nothing about them. Set a shorter ike.lifetime."
            .to_owned(),
        count => format!(
            "Rekeys: {count}, in the seconds {}",
            some(&Vec::from_iter(seconds.iter().map(String::as_str)))
        ),
    })
}

fn loss_line(course: &Course) -> Line {
    let counts = if course.intervals.is_empty() { &course.seconds } else { &course.intervals };
    let width = counts.len().div_ceil(MAX_MARKS);
    let seconds = width as f64 * course.interval_seconds.unwrap_or(1) as f64;
    let marks = (0..).zip(soak::sums(counts, width)).map(|(at, sum): (u32, _)| {
        Mark::at(f64::from(at) * seconds, 100.0 * sum.lost as f64 / sum.sent.max(1) as f64)
    });
    Line { name: course.direction.to_string(), marks: marks.collect() }
}

fn soak_lines(frame_bytes: u16, way: &TrialRecord, course: &Course) -> Vec<String> {
    let mut lines = vec![format!(
        "Soak, {}: {:.1} s of {frame_bytes}-byte frames (without FCS); sent {}, forwarded {}",
        text::direction_of(way),
        way.seconds,
        way.sent_mbps,
        way.forwarded_mbps
    )];
    let mut table = Table::new(["Second", "Sent", "Received", "Lost"]);
    let mut lossy = (0..).zip(&course.seconds).filter(|(_, second)| second.lost > 0);
    for (index, second) in lossy.by_ref().take(MAX_LOSSY_SECONDS_LISTED) {
        table.row([index, second.sent, second.received, second.lost].map(|n| n.to_string()));
    }
    if let Some(worst) = course.episodes.iter().max_by_key(|episode| episode.lost) {
        lines.push(table.text());
        lines.extend(lossy.next().map(|_| "Later seconds lost frames too: see --json.".to_owned()));
        lines.push(format!(
            "Episodes of loss: {}. The worst began in second {} and lost {} frames, as an outage \
             of {:.1} ms would.",
            course.episodes.len().saturating_add(course.episodes_left_out),
            worst.start_second,
            worst.lost,
            worst.outage_ms
        ));
    }
    lines.extend(latency_lines("Latency: ", way));
    lines.extend(text::peer_work([way].into_iter()));
    lines.extend(text::hosts(way));
    lines.push(format!(
        "Lost {} of {} frames ({})",
        way.lost,
        way.sent,
        percent(course.loss_ratio)
    ));
    lines
}

impl Reportable for SelfTest {
    fn report(stored: &Stored<Self>) -> Result<Report> {
        report(stored, |test| {
            let mut sheet = Sheet {
                title: "The tester alone",
                reason: test.reason.as_ref(),
                ..Sheet::default()
            };
            let mut table =
                Table::new(["Frame", "Sent (frames without FCS)", "Lost", "Limited by"]);
            for most in &test.maxima {
                let (bytes, limit) =
                    (most.frame_bytes.to_string(), most.limited_by.name().to_owned());
                table.row([bytes, text::rate(most.sent), most.lost.to_string(), limit]);
                sheet.series.push(Series {
                    name: format!("selftest.frame-{}", most.frame_bytes),
                    unit: "Mb/s".to_owned(),
                    values: vec![most.sent.mbps.0],
                    limited_by: Some(most.limited_by),
                    lower_bound: most.limited_by == LimitedBy::Link,
                    conditions: [(condition::ENGINE, test.engine.clone())]
                        .into_iter()
                        .chain(test.cipher.map(|cipher| ("the cipher", cipher.to_string())))
                        .map(|(name, is)| (name.to_owned(), is))
                        .collect(),
                });
            }
            sheet.lines.push(table.text());
            sheet.lines.extend(test.cipher.zip(test.fresh_iv).map(|(cipher, fresh)| {
                format!("Sent as ESP with {cipher}, and decrypted: {}. Sizes and rates are those of the clear frames.", text::ivs(fresh))
            }));
            let delay = |latency| format!("The tester's own delay: {}", text::latency(latency));
            sheet.lines.extend(test.latency.as_ref().map(delay));
            sheet
        })
    }
}
