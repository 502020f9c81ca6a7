//! Stored results as text, tables and graphs.
