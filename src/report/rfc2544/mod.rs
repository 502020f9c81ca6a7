//! The results of RFC 2544's tests as tables and graphs, in the forms that §26 asks for.

mod graphs;
mod tables;

use anyhow::Result;

use super::gateway::condition;
use super::{Document, Report, Reportable, Series, text};
use crate::result::LimitedBy;
use crate::result::rfc2544::{Rfc2544Result, SizeResult};
use crate::result::store::{Point, Stored};
use crate::units::FrameSize;
use tables::TestTable;

const TITLE: &str = "RFC 2544";

fn with_fcs(frame_bytes: u16) -> u16 {
    FrameSize::new(frame_bytes.into()).map_or(frame_bytes, FrameSize::bytes_with_fcs)
}

/// A size as the RFC names it: with FCS.
pub fn size_name(frame_bytes: u16, is_mix: bool) -> String {
    format!("{}{}", if is_mix { "IMIX " } else { "" }, with_fcs(frame_bytes))
}

fn name(size: &SizeResult) -> String {
    size_name(size.frame_bytes, !size.frame_mix.is_empty())
}

fn conditions(result: &Rfc2544Result) -> Vec<String> {
    let shortened = result.shortened.then(|| {
        format!("SHORTENED: this run does not meet the RFC ({}).", result.shortcuts.join("; "))
    });
    let traffic = format!(
        "Evenly spaced UDP over {}; flows: {}; direction: {}; link: {} Ethernet; engine: {}. Frame \
         sizes count the FCS.",
        result.family,
        result.flows,
        text::direction(result.direction, result.peer),
        result.link_mbps,
        result.engine
    );
    let description = result.description.as_deref().unwrap_or(
        "not described. The RFC (§7) asks for its software and configuration: give --description.",
    );
    let mut gateways =
        result.sizes.iter().flat_map(|size| &size.evidence).flat_map(|it| &it.gateways);
    let system = gateways.find(|gateway| gateway.role == "dut");
    let system = system.map(|dut| format!("The DUT's system: {}", dut.machine.os));
    let lines = shortened.into_iter().chain([traffic, format!("DUT: {description}")]).chain(system);
    lines.chain(result.ike.iter().flat_map(text::negotiated)).collect()
}

/// The verdicts, warnings and reasons, each once with the sizes that it holds for.
fn remarks(result: &Rfc2544Result) -> Vec<String> {
    let mut remarks: Vec<(&String, Vec<String>)> = Vec::new();
    for size in &result.sizes {
        let verdict = size.verdict.iter().filter(|_| size.throughput.is_some());
        for remark in verdict.chain(&size.warnings).chain(&size.reason) {
            match remarks.iter_mut().find(|known| known.0 == remark) {
                Some(known) => known.1.push(name(size)),
                None => remarks.push((remark, vec![name(size)])),
            }
        }
    }
    let timed = result.sizes.iter().find_map(|size| size.latency.as_ref());
    let lines =
        remarks.into_iter().map(|(remark, sizes)| format!("{} bytes: {remark}", sizes.join(", ")));
    lines.chain(timed.map(|test| text::stamping(&test.worst_run))).collect()
}

fn text(result: &Rfc2544Result) -> String {
    let mut parts = vec![format!("{TITLE}\n{}", conditions(result).join("\n"))];
    parts.extend(tables::all(result).into_iter().map(|TestTable { title, table, notes }| {
        [&[title, table.text().trim_end()], &notes[..]].concat().join("\n")
    }));
    parts.push(remarks(result).join("\n"));
    parts.extend(result.gaps.first().cloned());
    parts.join("\n\n").trim_end().to_owned()
}

/// All tests that `stored` has, whole or in part, as one document.
pub fn joined(stored: &Stored<Rfc2544Result>) -> Option<Rfc2544Result> {
    let part = |point: &Point<Rfc2544Result>| {
        let mut part = point.data.clone()?;
        for size in &mut part.sizes {
            size.reason = point.error.clone().or(size.reason.take());
        }
        Some(part)
    };
    let mut whole = stored.points.iter().filter_map(part).reduce(Rfc2544Result::join)?;
    whole.description = stored.manifest.description.clone().or(whole.description);
    whole.sizes.iter_mut().for_each(SizeResult::work_out_buffer);
    whole.gaps.extend(stored.gaps());
    Some(whole)
}

impl Reportable for Rfc2544Result {
    fn report(stored: &Stored<Self>) -> Result<Report> {
        let mut report = joined(stored).as_ref().map(report).unwrap_or_default();
        report.document.origin(&stored.manifest);
        Ok(report)
    }
}

fn report(result: &Rfc2544Result) -> Report {
    let mut document = Document::new(TITLE);
    conditions(result).into_iter().for_each(|line| document.paragraph(line));
    document.warnings(result.gaps.clone());
    document.charts("throughput", [graphs::throughput(result)]);
    document.charts("frame-loss", [graphs::frame_loss(result)]);
    for TestTable { title, table, notes } in tables::all(result) {
        document.heading(title);
        document.table(table);
        notes.into_iter().for_each(|note| document.paragraph(note));
    }
    document.list(remarks(result));
    let shortcuts = Some(result.shortcuts.join("; ")).filter(|all| !all.is_empty());
    let conditions = [
        (condition::FAMILY, result.family.to_string()),
        (condition::DIRECTION, result.direction.to_string()),
        (condition::LINK, result.link_mbps.to_string()),
        (condition::ENGINE, result.engine.clone()),
        (condition::FLOWS, result.flows.to_string()),
        ("the shortening", format!("({})", shortcuts.as_deref().unwrap_or("none"))),
    ];
    let series = |size: &SizeResult| Series {
        name: name(size),
        values: Vec::from_iter(size.throughput.map(|rate| rate.mbps.0)),
        unit: "Mb/s".to_owned(),
        limited_by: size.limited_by,
        lower_bound: size.limited_by != Some(LimitedBy::Device),
        conditions: conditions.clone().map(|(name, is)| (name.to_owned(), is)).into(),
    };
    let series = result.sizes.iter().filter(|size| size.limited_by.is_some()).map(series).collect();
    let (gaps, text, files) = (result.gaps.clone(), text(result), Vec::new());
    let may_lack_series = !gaps.is_empty();
    Report { document, series, files, gaps, may_lack_series, has_trials: true, text }
}
