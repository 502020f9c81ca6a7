//! The document that `trial --json` prints. Fields may be added, never changed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::TrialRecord;
use super::advice::NextStep;
use super::evidence::Evidence;
use crate::measure::ike::Negotiated;

/// One trial by itself.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TrialResult {
    pub format: u32,
    pub engine: String,
    #[serde(flatten)]
    pub record: TrialRecord,
    /// Without FCS. For a mix, the mean, rounded.
    #[serde(default)]
    pub frame_bytes: u16,
    /// Whether nothing counted the arrivals.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub send_only: bool,
    /// What ended it early.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(default)]
    pub warnings: Vec<String>,
    /// What IKE agreed on, if the tester negotiated the tunnel.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ike: Option<Negotiated>,
    /// What the gateways themselves showed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Evidence>,
    /// What may make the gateways faster, the most promising first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub advice: Vec<NextStep>,
}
