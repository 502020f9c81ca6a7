//! The report of a host-to-host run. It measures nothing.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::assess::departures;
use super::iperf::MARGIN;
use super::result::{HostUse, HostsPoint, HostsResult};
use crate::dut::Role;
use crate::evidence::CpuTime;
use crate::report::{
    Bar, BarChart, Document, Line, LineChart, Mark, Report, Series, Spread, StackChart, Table,
    figure,
};
use crate::store::{Point, Stored};

const LINKS_GBPS: [f64; 4] = [10.0, 25.0, 40.0, 100.0];
const CLASSES: [&str; 6] = ["IRQ", "softirq", "user", "system", "stolen", "idle"];
const LOWER_BOUND: &str = "iperf3's own core was the limit";

/// The finished runs of one point.
struct Row<'a> {
    point: HostsPoint,
    runs: Vec<&'a HostsResult>,
    spread: Spread,
    /// The run nearest the median, which the details come from.
    typical: &'a HostsResult,
}

impl<'a> Row<'a> {
    fn all(stored: &'a Stored<HostsResult>) -> Vec<Self> {
        let row = |points: &'a [Point<HostsResult>]| {
            let runs: Vec<&HostsResult> = points.iter().filter_map(Point::finished).collect();
            let spread = Spread::of(runs.iter().map(|run| run.payload_mbps.0))?;
            let distance = |run: &HostsResult| (run.payload_mbps.0 - spread.median).abs();
            let typical = *runs.iter().min_by(|a, b| distance(a).total_cmp(&distance(b)))?;
            Some(Self { point: typical.point, runs, spread, typical })
        };
        stored.by_series().filter_map(row).collect()
    }

    fn is_lower_bound(&self) -> bool {
        self.runs.iter().flat_map(|run| &run.hosts).any(|host| host.iperf3_saturated)
    }

    fn hosts(&self) -> impl Iterator<Item = (Role, &'a HostUse)> {
        Role::BOTH.into_iter().zip(&self.typical.hosts)
    }

    /// None if the host's clock ticks were too coarse to show any work.
    fn gbps_per_core(&self, host: &HostUse) -> Option<f64> {
        let cores = host.cpu_cores.busy();
        (cores >= 0.01).then(|| self.typical.payload_mbps.0 / 1e3 / cores)
    }

    fn label(&self) -> String {
        format!(
            "{}, {}, {}",
            self.point.cipher_name(),
            self.point.family,
            count(self.point.sas, "SA")
        )
    }
}

fn count(number: u16, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn traffic(point: &HostsPoint) -> String {
    let protocol = point.protocol.to_string().to_uppercase();
    format!("{protocol} {}, {}", point.direction, count(point.streams, "stream"))
}

fn classes(time: &CpuTime) -> [f64; 6] {
    [time.irq, time.softirq, time.user, time.system, time.steal, time.idle]
}

fn cell(value: Option<impl ToString>) -> String {
    value.map_or_else(String::new, |value| value.to_string())
}

/// The rows of each kind of traffic.
fn by_traffic<'r, 'a>(rows: &'r [Row<'a>]) -> impl Iterator<Item = Vec<&'r Row<'a>>> {
    let mut groups = BTreeMap::<_, Vec<&Row>>::new();
    for row in rows {
        let HostsPoint { protocol, direction, streams, .. } = row.point;
        groups.entry((protocol, direction, streams)).or_default().push(row);
    }
    groups.into_values()
}

/// What `equilibrium hosts` prints: the throughput table, and what a reader of it must know.
pub fn overview(stored: &Stored<HostsResult>) -> String {
    let rows = Row::all(stored);
    if rows.is_empty() {
        return "No run has finished.".to_owned();
    }
    let mut lines = vec![throughput(&rows).text().trim_end().to_owned()];
    lines.extend(reading_notes(&rows).into_iter().chain(differences(&rows)).chain(warnings(&rows)));
    lines.join("\n")
}

pub fn report(stored: &Stored<HostsResult>) -> Result<Report> {
    let (rows, manifest) = (Row::all(stored), &stored.manifest);
    let mut page = Document::new(manifest.title.as_deref().unwrap_or("Host-to-host IPsec"));
    manifest.description.iter().for_each(|description| page.paragraph(description));
    page.warnings([stored.gaps(), warnings(&rows)].concat());

    page.heading("Throughput");
    page.list(reading_notes(&rows));
    page.charts("throughput", by_traffic(&rows).map(|rows| bars(&rows)));
    page.table(throughput(&rows));
    let scaling: Vec<LineChart> = by_traffic(&rows).filter_map(|rows| scaling(&rows)).collect();
    if !scaling.is_empty() {
        page.heading("Scaling with SAs");
        page.charts("scaling", scaling);
    }

    page.heading("CPU");
    page.paragraph("In logical CPUs, summed over the whole host, from the run nearest the median.");
    page.charts("cpu", stacks(&rows));
    page.table(cpu(&rows));
    page.heading("Cores to fill a link (extrapolated)");
    page.paragraph(
        "An extrapolation, not a measurement: the payload rate divided by the busier host's \
         Gb/s per core. It assumes that SAs can be added with no other limit and no loss of efficiency.",
    );
    page.table(extrapolation(&rows));

    page.heading("Hosts");
    page.table(machines(&rows));
    page.list(differences(&rows));
    page.code("Settings", serde_json::to_string_pretty(&manifest.settings)?);

    let files = [("results.csv", runs(stored)), ("sas.csv", sas(stored))];
    let files = files.into_iter().map(|(name, table)| Ok((name.to_owned(), table.csv()?)));
    let series = rows.iter().map(|row| Series {
        name: row.point.name(),
        unit: row.point.unit(),
        values: row.runs.iter().map(|run| run.payload_mbps.0).collect(),
        lower_bound: row.is_lower_bound(),
        conditions: [("run length".to_owned(), format!("{} s", row.typical.seconds))].into(),
        ..Series::default()
    });
    let (series, files) = (series.collect(), files.collect::<Result<_>>()?);
    Ok(Report { document: page, series, files, gaps: stored.gaps() })
}

fn reading_notes(rows: &[Row]) -> Vec<String> {
    let Some(first) = rows.first() else { return Vec::new() };
    let mut notes = vec![
        format!(
            "Rates are Mb/s of TCP or UDP payload that arrived, not Ethernet frames, over {} s \
             after a {MARGIN} s start. With both directions, they are the sum.",
            first.typical.seconds
        ),
        "SA counters on both hosts cover the payload of every encrypted run.".to_owned(),
    ];
    if rows.iter().any(Row::is_lower_bound) {
        notes.push(format!("≥ marks a lower bound for the hosts: {LOWER_BOUND}."));
    }
    notes
}

/// All but iperf3's limit, which the table marks.
fn warnings(rows: &[Row]) -> Vec<String> {
    let of_row = |row: &Row| {
        let all: BTreeSet<&String> = row.runs.iter().flat_map(|run| &run.warnings).collect();
        let others = all.into_iter().filter(|warning| !warning.starts_with(LOWER_BOUND));
        others.map(|warning| format!("{}: {warning}", row.point.name())).collect::<Vec<_>>()
    };
    rows.iter().flat_map(of_row).collect()
}

fn differences(rows: &[Row]) -> Vec<String> {
    let hosts = rows.iter().flat_map(Row::hosts);
    let sentences = hosts.filter_map(|(role, host)| {
        let phrases = departures(&host.evidence.machine).join("; ");
        (!phrases.is_empty())
            .then(|| format!("Unlike Red Hat's RHEL 9 study, on {}: {phrases}.", role.label()))
    });
    sentences.collect::<BTreeSet<_>>().into_iter().collect()
}

fn throughput(rows: &[Row]) -> Table {
    let mut table = Table::new([
        "Tunnel",
        "Traffic",
        "Payload Mb/s",
        "Range",
        "Each SA",
        "vs 1 SA",
        "vs clear",
        "Retransmits",
        "Lost",
        "Gb/s per core (DUT, ref.)",
    ]);
    let medians: BTreeMap<HostsPoint, f64> =
        rows.iter().map(|row| (row.point, row.spread.median)).collect();
    for row in rows {
        let Row { point, spread, typical, .. } = row;
        let against = |other: HostsPoint| {
            let base = medians.get(&other).filter(|&&base| other != *point && base > 0.0);
            cell(base.map(|base| format!("{:.2}×", spread.median / base)))
        };
        let range =
            |spread: Spread| format!("{}–{}", figure(spread.minimum), figure(spread.maximum));
        let per_core =
            row.hosts().map(|(_, host)| row.gbps_per_core(host).map_or("?".into(), figure));
        table.row([
            row.label(),
            traffic(point),
            format!("{}{}", if row.is_lower_bound() { "≥ " } else { "" }, figure(spread.median)),
            cell((row.runs.len() > 1).then(|| range(*spread))),
            cell(
                Spread::of(typical.per_sa.iter().map(|sa| sa.payload_mbps.0))
                    .filter(|_| point.sas > 1)
                    .map(range),
            ),
            against(HostsPoint { sas: 1, ..*point }),
            against(HostsPoint { cipher: None, ..*point }),
            cell(typical.retransmits),
            cell(typical.lost_datagrams),
            per_core.collect::<Vec<_>>().join(", "),
        ]);
    }
    table.without_empty_columns()
}

fn bars(rows: &[&Row]) -> BarChart {
    let ciphers: BTreeSet<_> = rows.iter().map(|row| row.point.cipher).collect();
    let bar = |row: &&Row| Bar {
        striped: row.is_lower_bound(),
        colour: ciphers.range(..row.point.cipher).count(),
        ..Bar::new(row.label(), row.spread)
    };
    BarChart {
        title: traffic(&rows[0].point),
        axis: rows[0].point.unit(),
        bars: rows.iter().map(bar).collect(),
        striped_means: LOWER_BOUND.to_owned(),
        ..BarChart::default()
    }
}

fn scaling(rows: &[&Row]) -> Option<LineChart> {
    let tunnels =
        rows.chunk_by(|a, b| (a.point.cipher, a.point.family) == (b.point.cipher, b.point.family));
    let line = |rows: &[&Row]| Line {
        name: format!("{}, {}", rows[0].point.cipher_name(), rows[0].point.family),
        marks: (rows.iter())
            .map(|row| Mark {
                x: row.point.sas.into(),
                y: row.spread,
                hollow: row.is_lower_bound(),
            })
            .collect(),
    };
    let lines: Vec<Line> = tunnels.filter(|rows| rows.len() > 1).map(line).collect();
    (!lines.is_empty()).then(|| LineChart {
        title: traffic(&rows[0].point),
        x_axis: "SAs in each direction".to_owned(),
        y_axis: rows[0].point.unit(),
        lines,
        hollow_means: LOWER_BOUND.to_owned(),
        ..LineChart::default()
    })
}

fn stacks(rows: &[Row]) -> Vec<StackChart> {
    let chart = |rows: &[&Row]| {
        let point = &rows[0].point;
        let hosts = || {
            rows.iter().flat_map(|row| row.hosts().map(|(role, host)| (row.point.sas, role, host)))
        };
        let stack = |(sas, role, host): (u16, Role, &HostUse)| {
            let label = format!("{}, {}", role.pick(["DUT", "ref."]), count(sas, "SA"));
            (label, classes(&host.cpu_cores)[..4].to_vec())
        };
        StackChart {
            title: format!("{}, {}, {}", point.cipher_name(), point.family, traffic(point)),
            axis: "busy cores".to_owned(),
            full: 1.0,
            parts: CLASSES[..4].iter().map(|&class| class.to_owned()).collect(),
            rows: hosts().map(stack).collect(),
        }
    };
    let charts = |rows: Vec<&Row>| {
        let same = |a: &&Row, b: &&Row| {
            (a.point.cipher, a.point.family) == (b.point.cipher, b.point.family)
        };
        rows.chunk_by(same).map(chart).collect::<Vec<_>>()
    };
    by_traffic(rows).flat_map(charts).collect()
}

fn cpu(rows: &[Row]) -> Table {
    let mut table =
        Table::new([&["Tunnel", "Traffic", "Host"][..], &CLASSES, &["Gb/s per core"]].concat());
    for row in rows {
        for (role, host) in row.hosts() {
            let cores = classes(&host.cpu_cores).map(|cores| format!("{cores:.2}"));
            let names = [row.label(), traffic(&row.point), role.to_string()];
            table.row(
                names.into_iter().chain(cores).chain([cell(row.gbps_per_core(host).map(figure))]),
            );
        }
    }
    table
}

fn extrapolation(rows: &[Row]) -> Table {
    let links = LINKS_GBPS.map(|gbps| format!("{gbps} Gb/s"));
    let mut table = Table::new(["Tunnel", "Traffic"].map(String::from).into_iter().chain(links));
    for row in rows {
        let worst = row.hosts().filter_map(|(_, host)| row.gbps_per_core(host)).reduce(f64::min);
        let cores = LINKS_GBPS
            .map(|gbps| cell(worst.filter(|&rate| rate > 0.0).map(|rate| (gbps / rate).ceil())));
        table.row([row.label(), traffic(&row.point)].into_iter().chain(cores));
    }
    table
}

/// Where a fact differs between runs, as the crypto driver does, all its values are listed.
fn machines(rows: &[Row]) -> Table {
    let mut facts = Vec::<(&str, [BTreeSet<String>; 2])>::new();
    for (role, host) in rows.iter().flat_map(Row::hosts) {
        let iperf3 = ("iperf3", host.iperf3_version.clone());
        for (name, value) in host.evidence.machine.facts().into_iter().chain([iperf3]) {
            let place = facts.iter().position(|(known, _)| *known == name).unwrap_or_else(|| {
                facts.push((name, Default::default()));
                facts.len() - 1
            });
            role.pick(facts[place].1.each_mut()).insert(value);
        }
    }
    let mut table = Table::new(["", "DUT (clients)", "Reference (servers)"]);
    for (name, values) in facts {
        let values = values.map(|values| Vec::from_iter(values).join("; "));
        table.row([name.to_owned()].into_iter().chain(values));
    }
    table
}

fn finished(stored: &Stored<HostsResult>) -> impl Iterator<Item = ([String; 2], &HostsResult)> {
    let points = stored.points.iter();
    points.filter_map(|point| {
        Some(([point.series.clone(), point.repeat.to_string()], point.finished()?))
    })
}

fn runs(stored: &Stored<HostsResult>) -> Table {
    let names = "series run cipher family sas protocol direction streams payload_mbps retransmits \
                 lost_datagrams iperf3_saturated";
    let cores = Role::BOTH
        .map(|role| CLASSES.map(|class| format!("{role}_{}_cores", class.to_lowercase())));
    let mut table = Table::new(names.split(' ').map(String::from).chain(cores.concat()));
    for (names, run) in finished(stored) {
        let point = &run.point;
        let facts = [
            point.cipher_name().to_owned(),
            point.family.to_string(),
            point.sas.to_string(),
            point.protocol.to_string(),
            point.direction.to_string(),
            point.streams.to_string(),
            format!("{:.3}", run.payload_mbps.0),
            cell(run.retransmits),
            cell(run.lost_datagrams),
            run.hosts.iter().any(|host| host.iperf3_saturated).to_string(),
        ];
        let cores = (0..2).flat_map(|host| {
            let cores = run.hosts.get(host).map(|host| classes(&host.cpu_cores));
            (0..CLASSES.len())
                .map(move |class| cell(cores.map(|cores| format!("{:.3}", cores[class]))))
        });
        table.row(names.into_iter().chain(facts).chain(cores));
    }
    table
}

fn sas(stored: &Stored<HostsResult>) -> Table {
    let mut table = Table::new(["series", "run", "sa", "payload_mbps", "retransmits"]);
    for (names, run) in finished(stored) {
        for (number, sa) in (1..).zip(&run.per_sa) {
            let facts =
                [format!("{number}"), format!("{:.3}", sa.payload_mbps.0), cell(sa.retransmits)];
            table.row(names.clone().into_iter().chain(facts));
        }
    }
    table
}
