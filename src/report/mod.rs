//! Stored results as text, tables and graphs. Nothing here measures.

pub mod bsdrp;
mod chart;
pub mod compare;
mod document;
mod folder;
pub mod gateway;
pub mod hosts;
mod html;
mod markdown;
pub mod rfc2544;
mod series;
mod single;
pub mod source;
pub mod text;
pub mod tune;
pub mod tunnels;

pub use chart::{Bar, BarChart, Chart, Line, LineChart, Mark, StackChart};
pub use document::{Document, Table, one_line, some, some_parted_by};
pub use folder::{Report, Summary};
pub use series::{Series, Spread, figure};
pub use source::{Reportable, home, read};
