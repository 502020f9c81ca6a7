//! Which graphs a set of series makes. A function gives none where the data have nothing to show.

use super::{Entry, Run, grouped, limit_words};
use crate::report::{Bar, BarChart, Line, LineChart, Mark, Spread, StackChart, figure};
use crate::result::store::Dimension;
use crate::result::{LatencyResult, LimitedBy, Throughput};

const NOT_THE_DEVICE: &str = "The device was not shown to be the limit";
const WHISKERS: &str = "Medians; whiskers span the minimum and maximum of the runs.";
/// Loads further past the equilibrium than this would squeeze the knee out of sight.
const MOST_OVERLOAD: f64 = 4.0;

/// Series that belong in one graph: those that differ only in VPN, cipher or variant.
struct Rivals<'a> {
    /// What they share, as the end of a title.
    shared: String,
    unit: &'static str,
    named: Vec<(String, &'a Entry)>,
}

fn rivals<'a>(entries: &[&'a Entry]) -> Vec<Rivals<'a>> {
    let rival = |dimension| {
        matches!(
            dimension,
            Dimension::Cipher | Dimension::Variant | Dimension::Vpn | Dimension::Proposal
        )
    };
    let no_rivals = grouped(entries, |entry| entry.labels.name(rival)).len() < 2;
    let differs = |dimension| no_rivals || rival(dimension);
    let groups = grouped(entries, |entry| (entry.labels.name(|d| !differs(d)), entry.unit()));
    (groups.into_iter())
        .map(|((shared, unit), group)| Rivals {
            shared: if shared.is_empty() { shared } else { format!(": {shared}") },
            unit,
            named: group.into_iter().map(|&entry| (entry.labels.name(differs), entry)).collect(),
        })
        .collect()
}

fn whiskers(entries: &[&Entry]) -> String {
    let repeated = entries.iter().any(|entry| entry.runs.len() > 1);
    if repeated { WHISKERS } else { "One run each." }.to_owned()
}

pub fn bars(entries: &[&Entry]) -> Vec<BarChart> {
    let bar = |((label, entry), colour): ((String, &Entry), usize)| {
        let spread = entry.spread(|run| Some(run.value))?;
        let median = figure(spread.median);
        let text = match entry.limit() {
            LimitedBy::Device => median,
            LimitedBy::Unknown if entry.is_lower_bound() => format!("≥ {median} (limit unknown)"),
            LimitedBy::Unknown => format!("{median} (limit unknown)"),
            other => format!("≥ {median} ({})", limit_words(other)),
        };
        Some(Bar { label, spread, text, striped: entry.is_marked(), colour })
    };
    let note = whiskers(entries);
    let chart = |Rivals { shared, unit, named }| BarChart {
        title: format!("Equilibrium throughput{shared}"),
        axis: format!("Ethernet throughput ({unit})"),
        bars: named.into_iter().zip(0..).filter_map(bar).collect(),
        striped_means: NOT_THE_DEVICE.to_owned(),
        note: note.clone(),
    };
    rivals(entries).into_iter().map(chart).collect()
}

/// Throughput along one dimension, with a line for each combination of the others.
struct Trend {
    along: Dimension,
    x: fn(&Entry) -> Option<f64>,
    y: fn(Throughput) -> f64,
    title: &'static str,
    x_axis: &'static str,
    y_axis: &'static str,
}

const MBPS_BY_SIZE: Trend = Trend {
    along: Dimension::Size,
    x: |entry| entry.frame_bytes.map(f64::from),
    y: |rate| rate.mbps.0,
    title: "Throughput by frame size",
    x_axis: "Ethernet frame without FCS (bytes)",
    y_axis: "Ethernet throughput (Mb/s)",
};

pub fn mbps_by_size(entries: &[&Entry]) -> Option<LineChart> {
    MBPS_BY_SIZE.chart(entries)
}

pub fn pps_by_size(entries: &[&Entry]) -> Option<LineChart> {
    let (title, y_axis) = ("Packet rate by frame size", "Packet rate (pps)");
    Trend { y: |rate| rate.pps.0, title, y_axis, ..MBPS_BY_SIZE }.chart(entries)
}

pub fn by_sas(entries: &[&Entry]) -> Option<LineChart> {
    let x: fn(&Entry) -> Option<f64> = |entry| entry.sas.map(f64::from);
    let (title, x_axis) = ("Scaling with SAs", "SAs in each direction (count)");
    let chart = Trend { along: Dimension::Sas, x, title, x_axis, ..MBPS_BY_SIZE }.chart(entries)?;
    Some(LineChart { logarithmic_x: entries.iter().any(|entry| entry.sas > Some(64)), ..chart })
}

impl Trend {
    fn chart(&self, entries: &[&Entry]) -> Option<LineChart> {
        let placed = entries.iter().filter_map(|&entry| Some(((self.x)(entry)?, entry)));
        let mut groups = grouped(placed, |(_, entry)| entry.labels.name(|d| d != self.along));
        if groups.iter().all(|(_, group)| group.len() < 2) {
            return None;
        }
        groups.iter_mut().for_each(|(_, group)| group.sort_by(|a, b| a.0.total_cmp(&b.0)));
        let mark = |&(x, entry): &(f64, &Entry)| {
            let y = entry.spread(|run| run.throughput.map(self.y))?;
            Some(Mark { x, y, hollow: entry.is_marked() })
        };
        let lines = groups.iter().map(|(name, group)| Line {
            name: if name.is_empty() { "Measured" } else { name }.to_owned(),
            marks: group.iter().filter_map(mark).collect(),
        });
        Some(LineChart {
            title: self.title.to_owned(),
            x_axis: self.x_axis.to_owned(),
            y_axis: self.y_axis.to_owned(),
            lines: lines.collect(),
            references: self.ceilings(&groups),
            hollow_means: NOT_THE_DEVICE.to_owned(),
            note: whiskers(entries),
            ..LineChart::default()
        })
    }

    /// The line rate, and the tunnel link's ceiling for the first few lines that come near theirs.
    fn ceilings(&self, groups: &[(String, Vec<(f64, &Entry)>)]) -> Vec<(String, Vec<(f64, f64)>)> {
        let curve = |group: &[(f64, &Entry)], of: fn(&Entry) -> Option<Throughput>| -> Vec<_> {
            group.iter().filter_map(|&(x, entry)| Some((x, (self.y)(of(entry)?)))).collect()
        };
        let comes_near = |&(_, entry): &(f64, &Entry)| {
            let share = |run: &Run| Some(run.throughput?.pps / entry.tunnel_ceiling?.pps);
            entry.runs.iter().any(|run| share(run) > Some(0.5))
        };
        let longest = groups.iter().rev().max_by_key(|(_, group)| group.len());
        let line_rate = longest.map(|(_, group)| curve(group, |entry| entry.line_rate));
        let tunnels = groups.iter().filter(|(_, group)| group.iter().any(comes_near)).take(3);
        let tunnels = tunnels.map(|(name, group)| {
            (format!("Tunnel link full: {name}"), curve(group, |entry| entry.tunnel_ceiling))
        });
        let line_rate = line_rate.map(|points| ("Line rate".to_owned(), points));
        line_rate.into_iter().chain(tunnels).filter(|(_, points)| !points.is_empty()).collect()
    }
}

pub fn load_curves(entries: &[&Entry]) -> Vec<LineChart> {
    let chart = |Rivals { shared, unit, named }| {
        let best = named.iter().flat_map(|(_, entry)| &entry.runs).map(|run| run.value);
        let reach = MOST_OVERLOAD * best.fold(0.0, f64::max);
        let mut note = "Every trial of each series' first run, short ones too.".to_owned();
        let mut left_out = false;
        let mut lines = Vec::new();
        for (name, entry) in named {
            let curve = entry.runs.first().map_or(&[][..], |run| &run.curve);
            left_out |= curve.iter().any(|&(sent, _)| sent > reach);
            let marks = (curve.iter().filter(|&&(sent, _)| sent <= reach))
                .map(|&(x, y)| Mark { hollow: entry.is_marked(), ..Mark::at(x, y) });
            lines.push(Line { name, marks: marks.collect() });
        }
        if left_out {
            note = format!("The trials of each series' first run, up to {} {unit}.", figure(reach));
        }
        LineChart {
            title: format!("Offered and forwarded load{shared}"),
            x_axis: format!("Offered load ({unit})"),
            y_axis: format!("Forwarded load ({unit})"),
            lines,
            references: vec![("No loss".to_owned(), vec![(0.0, 0.0), (reach, reach)])],
            hollow_means: NOT_THE_DEVICE.to_owned(),
            note,
            ..LineChart::default()
        }
    };
    rivals(entries).into_iter().map(chart).collect()
}

/// An entry's latency results by their load in percent of the equilibrium.
pub fn latencies(entry: &Entry) -> impl Iterator<Item = (f64, Vec<&LatencyResult>)> {
    let results = entry.runs.iter().flat_map(|run| &run.latency);
    let by_share = grouped(results, |result| result.share.to_bits());
    by_share.into_iter().map(|(share, results)| (100.0 * f64::from_bits(share), results))
}

pub fn latency(entries: &[&Entry]) -> Vec<LineChart> {
    let note = whiskers(entries);
    let mut all = entries.iter().flat_map(|entry| &entry.runs).flat_map(|run| &run.latency);
    let slow = all.any(|result| result.latency.delay_us.p50 > 5000.0);
    let (unit, microseconds) = if slow { ("ms", 1000.0) } else { ("µs", 1.0) };
    let chart = |rivals: &Rivals<'_>, which: &str, of: fn(&LatencyResult) -> f64| {
        let line = |(name, entry): &(String, &Entry)| {
            let marks = latencies(entry).filter_map(|(x, results)| {
                let y = Spread::of(results.into_iter().map(|result| of(result) / microseconds))?;
                Some(Mark { x, y, hollow: entry.is_marked() })
            });
            Line { name: name.clone(), marks: marks.collect() }
        };
        LineChart {
            title: format!("{which} latency{}", rivals.shared),
            x_axis: "Load (% of the equilibrium)".to_owned(),
            y_axis: format!("One-way delay ({unit})"),
            lines: rivals.named.iter().map(line).collect(),
            hollow_means: NOT_THE_DEVICE.to_owned(),
            note: note.clone(),
            ..LineChart::default()
        }
    };
    let both = |rivals: &Rivals<'_>| {
        [
            chart(rivals, "Median", |result| result.latency.delay_us.p50),
            chart(rivals, "99th-percentile", |result| result.latency.delay_us.p99),
        ]
    };
    rivals(entries).iter().flat_map(both).collect()
}

pub fn cores(entries: &[&Entry]) -> Vec<StackChart> {
    let chart = |entry: &&Entry| {
        let gateways = &entry.typical_run()?.evidence.as_ref()?.gateways;
        let rows = gateways.iter().flat_map(|gateway| {
            let role = if gateway.role == "dut" { "DUT" } else { "Ref." };
            gateway.cores.iter().map(move |core| {
                let time = core.time;
                let parts = [time.softirq, time.irq, time.system, time.user, time.steal];
                (format!("{role} core {}", core.cpu), parts.map(|part| 100.0 * part).into())
            })
        });
        Some(StackChart {
            title: format!("CPU at the limit: {}", entry.name),
            axis: "Time not idle (% of the core)".to_owned(),
            full: 100.0,
            parts: ["softirq", "IRQ", "system", "user", "stolen"].map(String::from).into(),
            rows: rows.collect(),
        })
    };
    entries.iter().filter_map(chart).filter(|chart| !chart.rows.is_empty()).collect()
}
