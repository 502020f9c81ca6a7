//! The text and the page of `equilibrium tunnels`.

use std::collections::BTreeMap;

use anyhow::Result;

use super::gateway::condition;
use super::{
    Bar, BarChart, Document, Line, LineChart, Mark, Report, Reportable, Series, Spread, Table,
    figure, text,
};
use crate::benchmark::verdict::percent;
use crate::benchmark::verdict::tunnels::listed;
use crate::result::store::{Point, Stored};
use crate::result::tunnels::{RateTrial, TunnelResult, TunnelResults, TunnelTest};
use crate::result::{FORMAT, LimitedBy};

/// The tests that search for a rate, each with its heading and the name of its graph of times.
const RATES: [(TunnelTest, &str, &str); 2] = [
    (TunnelTest::SetupRate, "Set-up rate", "setup-time"),
    (TunnelTest::RekeyRate, "Rekey rate", "rekey-time"),
];

/// The one figure of a test.
struct Headline<'a> {
    value: f64,
    unit: &'static str,
    limited_by: LimitedBy,
    verdict: &'a str,
}

impl<'a> Headline<'a> {
    fn of(result: &'a TunnelResult) -> Option<Self> {
        let (value, unit, limited_by, verdict) =
            match (&result.capacity, &result.rate, &result.throughput) {
                (Some(it), ..) => (it.tunnels.into(), "tunnels", it.limited_by, &it.verdict),
                (_, Some(it), _) if result.test == TunnelTest::SetupRate => {
                    (it.per_second?, "tunnels/s", it.limited_by, &it.verdict)
                }
                (_, Some(it), _) => (it.per_second?, "rekeys/s", it.limited_by, &it.verdict),
                (.., Some(it)) if result.test == TunnelTest::Throughput => {
                    (it.equilibrium?.mbps.0, "Mb/s", it.limited_by, &it.verdict)
                }
                _ => return None,
            };
        Some(Self { value, unit, limited_by, verdict })
    }
}

pub fn headline(result: &TunnelResult) -> String {
    Headline::of(result).map_or("done".to_owned(), |it| {
        format!("{} {}, limited by {}", figure(it.value), it.unit, it.limited_by.name())
    })
}

pub fn trial_line(series: &str, trial: &RateTrial) -> String {
    let (rate, count) = (figure(trial.offered_per_second), trial.tunnels);
    format!("{series}: {count} tunnels at {rate} a second: {}", outcome(trial))
}

fn outcome(trial: &RateTrial) -> String {
    match trial {
        RateTrial { passed: true, .. } => "passed".to_owned(),
        RateTrial { spoiled_by: Some(_), .. } => "invalid: the tester fell behind".to_owned(),
        RateTrial { failures, .. } if !failures.is_empty() => {
            format!("failed: {}", listed(failures))
        }
        RateTrial { unanswered: 1.., .. } => "failed: requests went unanswered".to_owned(),
        _ => "failed: the gateway fell behind".to_owned(),
    }
}

pub fn joined(stored: &Stored<TunnelResult>) -> TunnelResults {
    let tunnel_tests = stored.points.iter().filter_map(Point::finished).cloned().collect();
    TunnelResults { format: FORMAT, tunnel_tests, gaps: stored.gaps() }
}

impl Reportable for TunnelResult {
    fn report(stored: &Stored<Self>) -> Result<Report> {
        let (run, TunnelResults { tunnel_tests: all, gaps, .. }) =
            (&stored.manifest, joined(stored));
        let groups = Vec::from_iter(all.chunk_by(|a, b| a.series == b.series));
        let mut report = Report {
            series: groups.iter().filter_map(|runs| series(runs)).collect(),
            ..Report::default()
        };
        let mut page = Document::new(run.title.as_deref().unwrap_or("Tunnels"));
        run.description
            .iter()
            .flat_map(|text| text.split("\n\n"))
            .for_each(|text| page.paragraph(text));
        page.warnings(gaps.clone());
        page.paragraph("A tunnel counts only once a frame has passed through it. Bit rates count Ethernet frames without their FCS.");
        let remarks = remarks(&groups);
        page.table(report.table());
        page.list(remarks.clone());
        let mut parts = vec![report.table().text(), remarks.join("\n")];
        let mut section = |page: &mut Document, title: &str, table: Table| {
            parts.push(format!("{title}\n{}", table.text()));
            page.table(table);
        };
        let of = |test| Vec::from_iter(groups.iter().copied().filter(|runs| runs[0].test == test));
        for (test, title, times_name) in RATES.into_iter().filter(|rate| !of(rate.0).is_empty()) {
            page.heading(title);
            page.charts(test.name(), [rate_bars(title, &of(test))]);
            page.more_charts(times_name, [time_lines(&of(test))]);
            section(
                &mut page,
                &format!("{title}: times in the fastest trial that passed"),
                times(&of(test)),
            );
        }
        if !of(TunnelTest::Throughput).is_empty() {
            page.heading("Throughput");
            page.charts("throughput", [throughput_lines(&of(TunnelTest::Throughput))]);
        }
        if !of(TunnelTest::Disturbance).is_empty() {
            let title = "Traffic in half of the tunnels, while the others are set up or rekeyed";
            page.heading(title);
            section(&mut page, title, disturbances(&of(TunnelTest::Disturbance).concat()));
        }
        page.heading("What was negotiated");
        let agreed = BTreeMap::from_iter(
            all.iter().rev().filter_map(|it| Some((&it.case, it.ike.as_ref()?))),
        );
        let agreed = Vec::from_iter(agreed.into_values().flat_map(text::negotiated));
        parts.push(agreed.join("\n"));
        page.list(agreed);
        let trials = trials(stored);
        page.code("Every trial of a rate", trials.text());
        page.origin(run);
        (report.document, report.text, report.files) =
            (page, parts.join("\n\n"), vec![("runs.csv".to_owned(), trials.csv()?)]);
        Ok(Report {
            may_lack_series: !gaps.is_empty(),
            has_trials: stored.data().next().is_some(),
            gaps,
            ..report
        })
    }
}

/// `runs` are those of one series.
fn series(runs: &[TunnelResult]) -> Option<Series> {
    let (first, figures) = (&runs[0], Vec::from_iter(runs.iter().filter_map(Headline::of)));
    let other = figures.iter().map(|it| it.limited_by).find(|&limit| limit != LimitedBy::Device);
    let mut conditions = Vec::from_iter(first.ike.iter().flat_map(condition::of_ike));
    conditions.push(("the number of tunnels", first.tunnels.to_string()));
    conditions.extend(
        first.throughput.iter().map(|it| (condition::FRAME, format!("{} B", it.frame_bytes))),
    );
    Some(Series {
        name: first.series.clone(),
        unit: figures.first()?.unit.to_owned(),
        values: figures.iter().map(|it| (it.value * 1e3).round() / 1e3).collect(),
        limited_by: other.or(Some(LimitedBy::Device)),
        lower_bound: other.is_some(),
        conditions: conditions.into_iter().map(|(name, is)| (name.to_owned(), is)).collect(),
    })
}

/// For each series: the verdict of its first run, and whatever any run warns of.
fn remarks(groups: &[&[TunnelResult]]) -> Vec<String> {
    let of = |runs: &&[TunnelResult]| {
        let mut remarks = Vec::from_iter(Headline::of(&runs[0]).map(|it| it.verdict.to_owned()));
        let memory = runs[0].capacity.as_ref().and_then(|it| it.bytes_per_tunnel);
        remarks.extend(memory.map(|bytes| {
            format!("The gateway's memory grew by {:.1} KiB for each tunnel.", bytes / 1024.0)
        }));
        for run in *runs {
            let throttled = run.rate.iter().filter(|it| {
                it.throttled && runs[0].rate.as_ref().is_some_and(|first| !first.throttled)
            });
            let warnings =
                run.warnings.iter().chain(run.throughput.iter().flat_map(|it| &it.warnings));
            for warning in warnings.chain(throttled.map(|it| &it.verdict)) {
                remarks.extend((!remarks.contains(warning)).then(|| warning.clone()));
            }
        }
        (!remarks.is_empty()).then(|| format!("{}: {}", runs[0].series, remarks.join(" ")))
    };
    groups.iter().filter_map(of).collect()
}

fn case_name(result: &TunnelResult) -> String {
    if result.case.is_empty() { result.test.to_string() } else { result.case.clone() }
}

fn rate_bars(title: &str, groups: &[&[TunnelResult]]) -> BarChart {
    let all =
        Vec::from_iter(groups.iter().filter_map(|runs| Some((case_name(&runs[0]), series(runs)?))));
    let bar = |(name, series): &(String, Series)| {
        Some(Bar {
            striped: series.lower_bound,
            ..Bar::new(name, Spread::of(series.values.iter().copied())?)
        })
    };
    BarChart {
        title: title.to_owned(),
        axis: all.first().map(|(_, series)| series.unit.clone()).unwrap_or_default(),
        bars: all.iter().filter_map(bar).collect(),
        striped_means: "a lower bound".to_owned(),
        note: "Bars are medians. Whiskers reach the slowest and the fastest run.".to_owned(),
    }
}

fn time_lines(groups: &[&[TunnelResult]]) -> LineChart {
    let line = |runs: &&[TunnelResult]| {
        let trials = runs[0]
            .rate
            .iter()
            .flat_map(|rate| &rate.trials)
            .filter(|it| it.first_frame_ms.max > 0.0);
        let mark = |it: &RateTrial| Mark {
            hollow: !it.passed,
            ..Mark::at(it.offered_per_second, it.first_frame_ms.p50)
        };
        Line { name: case_name(&runs[0]), marks: trials.map(mark).collect() }
    };
    LineChart {
        title: "Time to the first frame".to_owned(),
        x_axis: "Rate (tunnels/s)".to_owned(),
        y_axis: "Median (ms)".to_owned(),
        lines: groups.iter().map(line).collect(),
        hollow_means: "a trial that failed".to_owned(),
        note: "From the first run of each series.".to_owned(),
        ..LineChart::default()
    }
}

fn throughput_lines(groups: &[&[TunnelResult]]) -> LineChart {
    let mark = |runs: &&[TunnelResult]| {
        let series = series(runs)?;
        Some(Mark {
            x: runs[0].tunnels.into(),
            y: Spread::of(series.values)?,
            hollow: series.lower_bound,
        })
    };
    let line = |case: &[&[TunnelResult]]| Line {
        name: case_name(&case[0][0]),
        marks: case.iter().filter_map(mark).collect(),
    };
    LineChart {
        title: "Throughput by the number of tunnels".to_owned(),
        x_axis: "Tunnels".to_owned(),
        y_axis: "Mb/s".to_owned(),
        logarithmic_x: true,
        lines: groups.chunk_by(|a, b| a[0].case == b[0].case).map(line).collect(),
        hollow_means: "a lower bound".to_owned(),
        ..LineChart::default()
    }
}

/// With repeats, each figure is the median of the runs.
fn times(groups: &[&[TunnelResult]]) -> Table {
    let mut table =
        Table::new(["Series", "Time", "Median (ms)", "90% (ms)", "99% (ms)", "Max (ms)"]);
    for runs in groups {
        let best = Vec::from_iter(runs.iter().filter_map(|run| run.rate.as_ref()?.best()));
        for (at, name) in
            ["until the SAs are there", "of that, waiting for the gateway", "until the first frame"]
                .into_iter()
                .enumerate()
        {
            let all =
                best.iter().map(|it| [it.negotiation_ms, it.gateway_ms, it.first_frame_ms][at]);
            let median =
                |at: usize| Spread::of(all.clone().map(|it| [it.p50, it.p90, it.p99, it.max][at]));
            let cells = (0..4).filter_map(median).map(|it| format!("{:.1}", it.median));
            table.row([case_name(&runs[0]), name.to_owned()].into_iter().chain(cells));
        }
    }
    table
}

fn disturbances(results: &[TunnelResult]) -> Table {
    let mut table = Table::new([
        "Series",
        "During",
        "A second",
        "Direction",
        "Sent (Mb/s)",
        "Lost",
        "Loss",
        "Median delay (µs)",
        "99% delay (µs)",
        "Remark",
    ]);
    for result in results {
        for (it, way) in result
            .disturbance
            .iter()
            .flat_map(|it| it.traffic.directions().map(move |way| (it, way)))
        {
            let rate =
                it.handshakes.as_ref().map(|it| figure(it.offered_per_second)).unwrap_or_default();
            let delays = [0, 1].map(|at| {
                way.latency
                    .as_ref()
                    .map(|it| format!("{:.0}", [it.delay_us.p50, it.delay_us.p99][at]))
                    .unwrap_or_default()
            });
            let spoiled = way.spoiled_by.map(|by| format!("invalid: {}", by.name()));
            let slowed = it
                .handshakes
                .as_ref()
                .filter(|it| !it.passed)
                .map(|it| format!("handshakes {}", outcome(it)));
            let words =
                [case_name(result), it.during.clone(), rate, text::direction_of(way).to_owned()];
            let loss = [figure(way.sent_mbps.0), way.lost.to_string(), percent(way.loss_ratio())];
            table.row(words.into_iter().chain(loss).chain(delays).chain(spoiled.or(slowed)));
        }
    }
    table.without_empty_columns()
}

fn trials(stored: &Stored<TunnelResult>) -> Table {
    let mut table = Table::new([
        "series",
        "run",
        "offered_per_second",
        "completed_per_second",
        "tunnels",
        "unanswered",
        "cookies",
        "daemons",
        "first_frame_median_ms",
        "outcome",
    ]);
    for (point, result) in
        stored.points.iter().filter_map(|point| Some((point, point.data.as_ref()?)))
    {
        for it in result.rate.iter().flat_map(|rate| &rate.trials) {
            let counts = [it.tunnels, it.unanswered, it.cookies, it.daemons as u32].map(f64::from);
            let figures = [point.repeat.into(), it.offered_per_second, it.completed_per_second]
                .into_iter()
                .chain(counts)
                .chain([it.first_frame_ms.p50]);
            table.row(
                [result.series.clone()].into_iter().chain(figures.map(figure)).chain([outcome(it)]),
            );
        }
    }
    table
}
