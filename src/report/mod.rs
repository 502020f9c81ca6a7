//! Stored results as text, tables and graphs. Nothing here measures.

mod chart;
mod document;
mod folder;
mod html;
mod markdown;
mod series;

pub use chart::{Bar, BarChart, Chart, Line, LineChart, Mark, StackChart};
pub use document::{Document, Table};
pub use folder::Report;
pub use series::{Series, Spread, figure};
