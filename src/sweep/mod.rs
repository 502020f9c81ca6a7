//! Many searches from one plan, stored as they finish.
