//! Whether a trial is valid, and what limited a result.
