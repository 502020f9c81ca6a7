//! The benchmarks: strategies that drive a [`Measurer`] and turn its trials into a result.

mod settings;

use std::time::Duration;

use anyhow::{Result, bail};

pub use settings::Settings;

use crate::measure::Measurer;
use crate::result::{Purpose, SearchResult, TrialRecord};
use crate::units::Pps;

/// What a benchmark tells its observer as it goes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A trial is about to start.
    #[non_exhaustive]
    Starting {
        /// Why it runs.
        purpose: Purpose,
        /// The load that it offers.
        load: Pps,
        /// How long it lasts.
        duration: Duration,
    },
    /// A trial has ended.
    Finished(&'a TrialRecord),
    /// Something that the result will warn of, and that is worth knowing now.
    Warning(&'a str),
}

/// Probes the path, searches for the highest load forwarded, and names what limited it.
pub fn find_equilibrium(
    _: &mut dyn Measurer,
    settings: &Settings,
    _: &mut dyn FnMut(Event<'_>),
) -> Result<SearchResult> {
    settings.check()?;
    bail!("the search is not part of this build")
}
