//! What a user may do next. Fields may be added, never changed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One piece of advice.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NextStep {
    /// What it is about, such as `firewall`; docs/tuning.md lists them.
    pub topic: String,
    /// What was seen.
    pub evidence: String,
    /// The command or the plan key that changes it.
    pub action: String,
}
