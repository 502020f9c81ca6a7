//! Which trial to run next, and when to stop.
