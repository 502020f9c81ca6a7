//! What the page and the README say, in order.

use super::{Entry, GatewayResults, costs, goals, graphs, grouped, limit_words};
use crate::report::compare::{self, Comparison, Criteria};
use crate::report::{Document, Series, Spread, Table, figure, some, some_parted_by};
use crate::result::store::Dimension;
use crate::result::{LatencyResult, LimitedBy};

/// The longest list of remarks. `runs.csv` has the verdict of every run.
const MAX_REMARKS: usize = 40;
const MAX_VARIANTS_COMPARED: usize = 16;

pub fn document(results: &GatewayResults, entries: &[&Entry], series: &[Series]) -> Document {
    let mut page = Document::new(&results.title);
    results.introduction.iter().for_each(|text| page.paragraph(text));
    page.warnings(shortened(results.gaps.clone()));

    page.heading("Throughput");
    page.paragraph(headline(entries));
    page.charts("throughput", graphs::bars(entries));
    page.table(throughput_table(entries));
    if let Some(table) = goals::loss_table(entries) {
        page.paragraph("The highest load within each loss ratio:");
        page.table(table);
    }
    variants(&mut page, entries, series);

    if let Some(chart) = graphs::mbps_by_size(entries) {
        page.heading("Frame size");
        page.charts("size-mbps", [chart]);
        page.more_charts("size-pps", graphs::pps_by_size(entries));
    }
    if let Some(chart) = graphs::by_sas(entries) {
        page.heading("Number of SAs");
        page.charts("sas", [chart]);
    }
    let runs = || entries.iter().flat_map(|entry| &entry.runs);
    if runs().any(|run| !run.curve.is_empty()) {
        page.heading("Under overload");
        page.charts("load", graphs::load_curves(entries));
    }
    if let Some(first) = runs().find_map(|run| run.latency.first()) {
        page.heading(if first.latency.round_trip { "Round-trip latency" } else { "Latency" });
        page.paragraph(format!("Time stamps: {}.", first.latency.stamped.trim_end_matches('.')));
        page.charts("latency", graphs::latency(entries));
        page.table(latency_table(entries));
    }
    let path =
        remarks(entries, |entry| entry.typical_run().iter().flat_map(|run| &run.path).collect());
    if !path.is_empty() {
        page.heading("The path");
        page.list(path);
    }
    let cores = graphs::cores(entries);
    if !cores.is_empty() {
        page.heading("CPU");
        page.charts("cpu", cores);
    }

    page.heading("What limited each result");
    page.list(remarks(entries, |entry| {
        entry.typical_run().map(|run| &run.verdict).into_iter().collect()
    }));
    page.warnings(remarks(entries, |entry| {
        entry.runs.iter().flat_map(|run| &run.warnings).collect()
    }));

    let advice =
        remarks(entries, |entry| entry.typical_run().iter().flat_map(|run| &run.advice).collect());
    if !advice.is_empty() {
        page.heading("What to try next");
        page.list(advice);
    }
    costs::add_to(&mut page, entries);

    page.heading("Hardware");
    hardware(&mut page, entries);
    page.heading("Set-up");
    page.facts([results.setup.clone(), conditions(entries)].concat());
    if let Some(table) = goals::bounds_table(entries) {
        page.paragraph(goals::TERMS);
        page.table(table);
    }
    if !results.configuration.is_empty() {
        page.heading("Configuration");
        results.configuration.iter().for_each(|(name, text)| page.code(name, text));
    }
    page
}

fn headline(entries: &[&Entry]) -> String {
    let mut text = "The equilibrium is the highest load forwarded within the loss tolerance. \
                    Bit rates count Ethernet frames without their FCS."
        .to_owned();
    let bounds = entries.iter().filter(|entry| entry.is_lower_bound()).count();
    if bounds > 0 {
        text += &format!(
            " In {bounds} of {} series the device was not shown to be the limit: \
             such a figure, marked ≥, is a lower bound.",
            entries.len()
        );
    }
    text
}

fn throughput_table(entries: &[&Entry]) -> Table {
    let units = grouped(entries, |entry| entry.unit());
    let one_unit = if let [(unit, _)] = units[..] { Some(unit) } else { None };
    let median = one_unit.map_or("Median".to_owned(), |unit| format!("Median ({unit})"));
    let mut table = Table::new([
        "Series",
        &median,
        "Unit",
        "Limited by",
        "Min",
        "Max",
        "Rate (pps)",
        "Frame (bytes)",
        "Runs",
    ]);
    for entry in entries {
        let Some(spread) = entry.spread(|run| Some(run.value)) else { continue };
        let (limit, runs) = (entry.limit(), entry.runs.len());
        let limited = entry.runs.iter().filter(|run| run.limit() == limit).count();
        let share = if limited < runs { format!(" ({limited} of {runs})") } else { String::new() };
        let pps = entry.spread(|run| Some(run.throughput?.pps.0));
        table.row([
            entry.name.clone(),
            format!("{}{}", if entry.is_lower_bound() { "≥ " } else { "" }, figure(spread.median)),
            if one_unit.is_some() { "" } else { entry.unit() }.to_owned(),
            format!("{}{share}", limit_words(limit)),
            figure(spread.minimum),
            figure(spread.maximum),
            pps.map(|pps| figure(pps.median.round())).unwrap_or_default(),
            entry.frame_bytes.map(|bytes| bytes.to_string()).unwrap_or_default(),
            runs.to_string(),
        ]);
    }
    table.without_empty_columns()
}

fn latency_table(entries: &[&Entry]) -> Table {
    let mut table = Table::new([
        "Series",
        "Load (%)",
        "Median (µs)",
        "99% (µs)",
        "99.9% (µs)",
        "Jitter (µs)",
        "Tester's floor (µs)",
    ]);
    let columns: [fn(&LatencyResult) -> f64; 5] = [
        |result| result.latency.delay_us.p50,
        |result| result.latency.delay_us.p99,
        |result| result.latency.delay_us.p999,
        |result| result.latency.jitter_us.p50,
        |result| result.latency.floor_us,
    ];
    for entry in entries {
        for (share, results) in graphs::latencies(entry) {
            let medians =
                columns.iter().filter_map(|of| Spread::of(results.iter().copied().map(of)));
            let cells = medians.map(|spread| figure(spread.median));
            table.row([entry.name.clone(), figure(share)].into_iter().chain(cells));
        }
    }
    table
}

/// Holds each variant against the first.
fn variants(page: &mut Document, entries: &[&Entry], series: &[Series]) {
    let named = entries.iter().filter_map(|entry| entry.labels.0.get(&Dimension::Variant));
    let variants: Vec<&String> = grouped(named, |&name| name).iter().map(|group| group.0).collect();
    let [first, others @ ..] = &variants[..] else { return };
    let baseline = compare::of_variant(series, first);
    for (other, number) in others.iter().take(MAX_VARIANTS_COMPARED).zip(1..) {
        page.heading(format!("{other} against {first}"));
        let series = compare::of_variant(series, other);
        Comparison::new((first, &baseline), (other, &series), Criteria::DEFAULT)
            .add_to(page, &format!("variant{number}"));
    }
}

/// Each different remark once, after the series that it is about.
fn remarks<'a>(entries: &[&'a Entry], of: fn(&'a Entry) -> Vec<&'a String>) -> Vec<String> {
    // What the device did not limit comes first, so that it survives the shortening.
    let mut entries = entries.to_vec();
    entries.sort_by_key(|entry| entry.limit() == LimitedBy::Device);
    let pairs =
        entries.iter().flat_map(|entry| of(entry).into_iter().map(|text| (text, &entry.name)));
    let lines = grouped(pairs, |&(text, _)| text).into_iter().map(|(text, pairs)| {
        let mut names: Vec<&str> = pairs.iter().map(|(_, name)| name.as_str()).collect();
        names.dedup();
        let all = names.len() == entries.len() && names.len() > 1;
        format!("{}: {text}", if all { "Every series".to_owned() } else { some(&names) })
    });
    shortened(lines.collect())
}

fn shortened(mut lines: Vec<String>) -> Vec<String> {
    if lines.len() > MAX_REMARKS {
        let more = lines.split_off(MAX_REMARKS).len();
        lines.push(format!("And {more} more."));
    }
    lines
}

/// Each name once, with every value that it took.
fn gathered(facts: impl Iterator<Item = (String, String)>) -> Vec<(String, String)> {
    let names = grouped(facts.filter(|(_, value)| !value.is_empty()), |(name, _)| name.clone());
    let joined = |(name, facts): (String, Vec<(String, String)>)| {
        let values = grouped(&facts, |(_, value)| value.as_str());
        (name, some_parted_by("; ", &values.iter().map(|group| group.0).collect::<Vec<_>>()))
    };
    names.into_iter().map(joined).collect()
}

fn conditions(entries: &[&Entry]) -> Vec<(String, String)> {
    let all = entries.iter().flat_map(|entry| &entry.conditions);
    gathered(all.map(|(name, value)| {
        let mut name = name.trim_start_matches("the ").to_owned();
        name[..1].make_ascii_uppercase();
        (name, value.clone())
    }))
}

fn hardware(page: &mut Document, entries: &[&Entry]) {
    let evidence = entries.iter().filter_map(|entry| entry.typical_run()?.evidence.as_ref());
    let roles = grouped(evidence.flat_map(|seen| &seen.gateways), |gateway| gateway.role == "dut");
    for (is_dut, gateways) in &roles {
        page.paragraph(if *is_dut { "The DUT:" } else { "The reference endpoint:" });
        let facts = gateways.iter().flat_map(|gateway| gateway.machine.facts());
        page.facts(gathered(facts.map(|(name, value)| (name.to_owned(), value))));
    }
    if roles.is_empty() {
        page.paragraph("The gateways' hardware was not recorded.");
        let systems = entries.iter().filter_map(|entry| entry.system.clone());
        page.facts(gathered(systems.map(|system| ("The DUT's OS".to_owned(), system))));
    }
}
