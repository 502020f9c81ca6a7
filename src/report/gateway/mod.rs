//! The report on a gateway's searches, whether our sweep ran them or BSDRP's script.

mod costs;
mod files;
mod goals;
mod graphs;
mod page;
mod stored;

use std::cmp::Reverse;

use anyhow::Result;

pub use stored::{configuration, of_saved_search};

use super::{Report, Series, Spread};
use crate::result::evidence::Evidence;
use crate::result::store::Labels;
use crate::result::{GoalResult, LatencyResult, LimitedBy, LossResult, Throughput};

/// A result folder, in the terms that both kinds share.
#[derive(Debug, Default)]
pub struct GatewayResults {
    pub title: String,
    /// Where the numbers come from, and what else to know before reading them.
    pub introduction: Vec<String>,
    pub entries: Vec<Entry>,
    pub setup: Vec<(String, String)>,
    /// Named blocks of text that say how to repeat the run.
    pub configuration: Vec<(String, String)>,
    pub gaps: Vec<String>,
}

/// One series.
#[derive(Debug, Default)]
pub struct Entry {
    pub name: String,
    pub labels: Labels,
    /// Whether its values are in Kpps rather than Mb/s.
    pub in_kpps: bool,
    /// Without FCS; none for a mix, and where it is not known.
    pub frame_bytes: Option<u16>,
    pub sas: Option<u32>,
    pub line_rate: Option<Throughput>,
    pub tunnel_ceiling: Option<Throughput>,
    /// See [`Series::conditions`].
    pub conditions: Vec<(&'static str, String)>,
    /// The DUT's operating system.
    pub system: Option<String>,
    pub runs: Vec<Run>,
}

/// One search that found an equilibrium. Bare numbers are in its series' unit.
#[derive(Debug, Default)]
pub struct Run {
    pub repeat: u32,
    pub value: f64,
    pub maximum: Option<f64>,
    pub throughput: Option<Throughput>,
    pub limited_by: Option<LimitedBy>,
    pub verdict: String,
    pub warnings: Vec<String>,
    /// The load sent and the load forwarded in each trial.
    pub curve: Vec<(f64, f64)>,
    pub loss_ratios: Vec<LossResult>,
    pub goals: Vec<GoalResult>,
    pub latency: Vec<LatencyResult>,
    /// What the socket engine saw of the path and of its own machines, as sentences.
    pub path: Vec<String>,
    pub advice: Vec<String>,
    pub evidence: Option<Evidence>,
    /// In BSDRP's words.
    pub transcript: Option<String>,
}

impl GatewayResults {
    pub fn report(self) -> Result<Report> {
        let series: Vec<Series> = self.entries.iter().map(Entry::series).collect();
        let measured: Vec<&Entry> = self.entries.iter().filter(|e| !e.runs.is_empty()).collect();
        Ok(Report {
            document: page::document(&self, &measured, &series),
            files: files::all(&self.title, &measured)?,
            series,
            gaps: self.gaps,
            ..Report::default()
        })
    }
}

impl Entry {
    fn unit(&self) -> &'static str {
        if self.in_kpps { "Kpps" } else { "Mb/s" }
    }

    fn spread(&self, of: impl Fn(&Run) -> Option<f64>) -> Option<Spread> {
        Spread::of(self.runs.iter().filter_map(of))
    }

    /// The run in the middle of those that had the series' limit.
    fn typical_run(&self) -> Option<&Run> {
        let limit = self.limit();
        let mut runs: Vec<&Run> = self.runs.iter().filter(|run| run.limit() == limit).collect();
        runs.sort_by(|a, b| a.value.total_cmp(&b.value));
        runs.get(runs.len() / 2).copied()
    }

    /// The device only if it limited every run; else the commonest other limit.
    fn limit(&self) -> LimitedBy {
        let mut others: Vec<LimitedBy> = self.runs.iter().map(Run::limit).collect();
        others.retain(|&limit| limit != LimitedBy::Device);
        others.sort_by_key(|limit| limit.name());
        let commonest = (others.chunk_by(PartialEq::eq))
            .min_by_key(|same| (same[0] == LimitedBy::Unknown, Reverse(same.len())));
        commonest.map_or(LimitedBy::Device, |same| same[0])
    }

    fn is_lower_bound(&self) -> bool {
        self.runs.iter().any(|run| run.limited_by.is_some_and(|limit| limit != LimitedBy::Device))
    }

    /// Whether graphs must set it apart.
    fn is_marked(&self) -> bool {
        self.limit() != LimitedBy::Device
    }

    fn series(&self) -> Series {
        let conditions = self.conditions.iter().map(|(name, is)| (name.to_string(), is.clone()));
        Series {
            name: self.name.clone(),
            unit: self.unit().to_owned(),
            values: self.runs.iter().map(|run| run.value).collect(),
            limited_by: Some(self.limit()),
            lower_bound: self.is_lower_bound(),
            conditions: conditions.collect(),
        }
    }
}

impl Run {
    fn limit(&self) -> LimitedBy {
        self.limited_by.unwrap_or(LimitedBy::Unknown)
    }
}

fn limit_words(limit: LimitedBy) -> String {
    limit.name().replace('_', " ")
}

/// `items` gathered by `key`, in the order in which the keys first appear.
fn grouped<T, K: Clone + Eq + std::hash::Hash>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<(K, Vec<T>)> {
    let mut places = std::collections::HashMap::new();
    let mut groups: Vec<(K, Vec<T>)> = Vec::new();
    for item in items {
        let place = *places.entry(key(&item)).or_insert_with_key(|key| {
            groups.push((key.clone(), Vec::new()));
            groups.len() - 1
        });
        groups[place].1.push(item);
    }
    groups
}

/// The names of conditions that both kinds of folder record, so that `compare` can match them.
pub mod condition {
    use crate::measure::ike::Negotiated;

    pub fn of_ike(ike: &Negotiated) -> [(&'static str, String); 3] {
        [
            ("the IKE proposal", ike.ike_proposal.clone()),
            ("the authentication", ike.authentication.clone()),
            ("the tester's IKE daemon", ike.daemon.clone()),
        ]
    }

    pub const FRAME: &str = "the frame size";
    pub const FAMILY: &str = "the IP version";
    pub const LINK: &str = "the link rate";
    pub const TOLERANCE: &str = "the tolerance";
    pub const SEARCH: &str = "the search";
    pub const TRIAL: &str = "the trial length";
    pub const DIRECTION: &str = "the direction";
    pub const ENGINE: &str = "the engine";
    pub const FLOWS: &str = "the number of flows";
    /// Only a series that no search of ours or BSDRP's made has it.
    pub const METHOD: &str = "the method";
    pub const COUNTING: &str = "the counting";
    pub const AT_RECEIVER: &str = "at the tester's receive port";
    pub const AT_DUT: &str = "by the DUT's own counters";
}
