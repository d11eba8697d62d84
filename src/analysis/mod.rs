//! From trials to findings. No I/O.

pub(crate) mod controls;
pub mod doctor;
pub(crate) mod failures;
mod finding;
pub mod first_run;
mod phrases;
pub(crate) mod regression;
pub mod search;
mod sentences;
pub mod stacks;
pub mod startup;
mod stats;
mod summary;
pub(crate) mod timing;
mod verdict;

pub use failures::difference::rates_differ;
pub use failures::node_search::NodeSearch;
pub use finding::{CopyFault, Failure, Finding, Origin, Period, Question, Slowdown, Stretch, When, covers};
pub use stats::{Interval, interval, median, paired_ratio};
pub use summary::{CellSummary, Spread};
pub use verdict::{Analysis, Verdict, analyse, settled};

released_names!(analysis);
