//! The loads and the lengths that a search may give its trials.

use std::time::Duration;

use super::Observation;
use crate::units::Pps;

/// A short trial is stretched, up to three seconds, until it carries this many frames.
const FRAMES_PER_SHORT_TRIAL: f64 = 500.0;
/// The same for one that looks for background loss.
const FRAMES_PER_SHORT_CHECK: f64 = 5000.0;
const LONGEST_SHORT_SECONDS: f64 = 3.0;
/// The search goes no lower than a full trial of this many frames, nor needs more than 100 pps.
const FRAMES_PER_FULL_TRIAL: f64 = 1000.0;
/// A search that climbs begins at no more than this, and multiplies the load by the step.
const FIRST_CLIMBING_LOAD: f64 = 1000.0;
const CLIMBING_STEP: f64 = 2.0;
/// Loads that differ by less than this share are the same, but for rounding.
pub const SAME: f64 = 1e-6;

#[derive(Clone, Copy, Debug)]
pub struct TrialLimits {
    pub line_rate: Pps,
    /// The length of a full trial.
    pub full: Duration,
    /// Whether others may use the path, so that loads must rise from below.
    pub climbs: bool,
}

impl TrialLimits {
    pub fn is_full(&self, trial: &Observation) -> bool {
        trial.duration >= self.full
    }

    pub fn lowest_load(&self) -> f64 {
        (FRAMES_PER_FULL_TRIAL / self.full.as_secs_f64()).min(100.0).min(self.line_rate.0 / 10.0)
    }

    /// The load to begin with, if the answer is probably near `hint`.
    pub fn first_load(&self, hint: Option<f64>) -> f64 {
        match (self.climbs, hint) {
            (false, _) => hint.unwrap_or(self.line_rate.0),
            (true, Some(hint)) => hint / CLIMBING_STEP,
            (true, None) => FIRST_CLIMBING_LOAD.min(self.line_rate.0 / 16.0),
        }
    }

    /// The load to try after `passed`, while none above it has failed.
    pub fn load_above(&self, passed: f64) -> f64 {
        if self.climbs { passed * CLIMBING_STEP } else { self.line_rate.0 }
    }

    /// Whether `trial` is a full one only because its load is too low for a short one.
    pub fn was_stretched(&self, trial: &Observation) -> bool {
        self.short(trial.asked) >= self.full
    }

    pub fn allowed(&self, load: f64) -> Pps {
        Pps(load.clamp(self.lowest_load(), self.line_rate.0))
    }

    pub fn short(&self, load: Pps) -> Duration {
        self.carrying(FRAMES_PER_SHORT_TRIAL, load)
    }

    pub fn short_check(&self, load: Pps) -> Duration {
        self.carrying(FRAMES_PER_SHORT_CHECK, load)
    }

    fn carrying(&self, frames: f64, load: Pps) -> Duration {
        let full = self.full.as_secs_f64();
        let shortest = (full / 10.0).clamp(0.5, 1.0);
        let seconds = (frames / load.0).clamp(shortest, LONGEST_SHORT_SECONDS);
        if seconds > full / 2.0 { self.full } else { Duration::from_secs_f64(seconds) }
    }
}
