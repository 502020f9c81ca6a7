//! The text and the page of `tune`.

use anyhow::Result;

use super::{
    Bar, BarChart, Document, Report, Reportable, Series, Spread, Table, figure, one_line, text,
};
use crate::benchmark::tune::Trail;
use crate::benchmark::verdict::percent;
use crate::result::LimitedBy;
use crate::result::store::{Manifest, Point, Stored};
use crate::result::tune::{Behaviour, Effect, Recipe, TunePoint, TuneResult, TuneStage};

const METHOD: &str = "Each setting was measured in turn with the baseline. The intervals hold \
    together with 95% confidence. The best was then measured against the baseline again, and only \
    those searches can show a gain. Rates count Ethernet frames without their FCS.";
const PLAN: &str = "For the plan";
const COMMANDS: &str = "For the DUT, as root at each boot, before its VPN starts";
const BYPASS: &str = "With these settings the test's flows bypass some of the DUT's rules. The \
    commands match only the test's addresses and ports: put in your own if you accept that.";
const PINNING: &str = "Every gateway with a login was pinned, and the commands are the DUT's. The \
    numbers of its interrupts can change when it boots.";

pub fn conclusion(stored: &Stored<TunePoint>) -> TuneResult {
    let points = Vec::from_iter(stored.points.iter().filter_map(Point::finished).cloned());
    let not_tried = serde_json::from_value(stored.manifest.settings["tune"]["not_tried"].clone());
    Trail(&points).conclude(not_tried.unwrap_or_default(), points.len() >= stored.manifest.points())
}

impl Reportable for TunePoint {
    fn report(stored: &Stored<Self>) -> Result<Report> {
        let mut report = report(&conclusion(stored), Some(&stored.manifest));
        report.gaps = stored.gaps();
        Ok(report)
    }
}

/// The searches with each set of settings, the baseline first.
fn series(result: &TuneResult) -> Vec<Series> {
    let mut all = Vec::<Series>::new();
    for point in result.tune_points.iter().filter(|it| it.refusal.is_none()) {
        let Some(search) = point.search.as_ref().map(|it| &it.result) else { continue };
        let name = if point.settings.is_empty() {
            "baseline".to_owned()
        } else {
            point.settings.join("+")
        };
        let name =
            if point.stage == TuneStage::Confirm { format!("confirmed.{name}") } else { name };
        let at = all.iter().position(|it| it.name == name).unwrap_or(all.len());
        all.extend((at == all.len()).then(|| Series {
            name,
            unit: "Mb/s".to_owned(),
            ..Series::default()
        }));
        all[at].values.extend(search.equilibrium.map(|it| it.mbps.0));
        all[at].lower_bound |= search.limited_by != LimitedBy::Device;
        all[at].limited_by =
            all[at].limited_by.filter(|&it| it != LimitedBy::Device).or(Some(search.limited_by));
    }
    all
}

fn table(result: &TuneResult) -> Table {
    let mut table = Table::new([
        "Settings",
        "Runs",
        "Mb/s",
        "Gain",
        "95% interval",
        "Latency (µs)",
        "Reordered",
    ]);
    let signed = |share: f64| format!("{:+.1}%", share * 100.0);
    let mut row = |name: String, it: &Behaviour, effect: Option<&Effect>| {
        table.row([
            name,
            it.runs.to_string(),
            figure(it.mbps),
            effect.map(|it| signed(it.gain)).unwrap_or_default(),
            effect
                .map(|it| format!("{} … {}", signed(it.low), signed(it.high)))
                .unwrap_or_default(),
            it.latency_us.map(figure).unwrap_or_default(),
            percent(it.reordered),
        ]);
    };
    for (effects, again) in [(&result.tried[..], ""), (result.confirmation.as_slice(), ", again")] {
        effects.iter().take(1).for_each(|it| row(format!("baseline{again}"), &it.baseline, None));
        effects
            .iter()
            .for_each(|it| row(format!("{}{again}", it.settings.join(" + ")), &it.with, Some(it)));
    }
    table.without_empty_columns()
}

pub fn report(result: &TuneResult, run: Option<&Manifest>) -> Report {
    let title =
        run.and_then(|it| it.title.clone()).unwrap_or_else(|| "Tuning the gateway".to_owned());
    let (mut page, series, table) = (Document::new(title), series(result), table(result));
    let searches = || result.tune_points.iter().filter_map(|it| Some(&it.search.as_ref()?.result));
    let is_model = searches().any(|it| it.engine == "simulated");
    let limits = searches().filter(|it| it.limited_by != LimitedBy::Device).count();
    let has = |names: [&str; 2]| result.best.iter().any(|it| names.contains(&it.as_str()));
    let caveats = [
        has(["no_tracking", "flow_table"]).then(|| BYPASS.to_owned()),
        has(["pinning", "queues"]).then(|| PINNING.to_owned()),
        is_model.then(|| "These figures come from a modelled gateway. No packet was sent.".to_owned()),
        (limits > 0).then(|| {
            let all = searches().count();
            format!("In {limits} of {all} searches the DUT was not shown to be the limit, so their rates are lower bounds for it.")
        }),
    ];
    let caveats = Vec::from_iter(caveats.into_iter().flatten());
    let mut lines = [vec![table.text(), one_line(&result.verdict)], caveats.clone()].concat();
    page.paragraph(&result.verdict);
    page.warnings(caveats);
    page.heading("The settings");
    page.paragraph(METHOD);
    let bar = |it: &Series| {
        Some(Bar {
            striped: it.lower_bound,
            ..Bar::new(&it.name, Spread::of(it.values.iter().copied())?)
        })
    };
    let chart = BarChart {
        title: "Equilibrium throughput with each setting".to_owned(),
        axis: "Ethernet throughput (Mb/s)".to_owned(),
        bars: series.iter().filter_map(bar).collect(),
        striped_means: "In some search, the DUT was not shown to be the limit".to_owned(),
        note: "Bars are medians. Whiskers are the lowest and the highest run.".to_owned(),
    };
    page.charts("settings", Some(chart).filter(|it| !it.bars.is_empty()));
    page.table(table);
    if let Some(Recipe { plan, commands }) = &result.recipe {
        page.heading("To keep the gain");
        for (name, text) in
            [(PLAN, plan), (COMMANDS, commands)].into_iter().filter(|it| !it.1.is_empty())
        {
            page.code(name, text);
            lines.push(format!("\n{name}:"));
            lines.extend(text.lines().map(one_line));
        }
    }
    if !result.not_tried.is_empty() {
        page.heading("Not tried");
        page.facts(
            result.not_tried.iter().map(|it| (it.setting.clone(), it.reason.clone())).collect(),
        );
    }
    if let Some(baseline) = searches().next() {
        page.heading("The baseline");
        page.paragraph(&baseline.verdict);
        page.list(baseline.advice.iter().map(text::next_step).collect());
        for gateway in baseline.evidence.iter().flat_map(|it| &it.gateways) {
            page.heading(text::role(gateway));
            page.facts(
                gateway.machine.facts().into_iter().map(|(name, is)| (name.into(), is)).collect(),
            );
        }
    }
    run.into_iter().for_each(|run| page.origin(run));
    let (text, may_lack_series) = (lines.join("\n"), !result.is_finished);
    Report { document: page, series, text, may_lack_series, has_trials: true, ..Report::default() }
}
