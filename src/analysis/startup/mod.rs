//! Where start-up time goes: for each cell, between cells, and as ranks grow.

mod advice;
mod cell;
mod compare;
mod costs;
mod entries;
mod overview;
mod part;
mod spread;

released_names!(analysis::startup);
#[cfg(test)]
mod tests;

pub use advice::Advice;
pub use cell::{CellStartup, StormSeconds};
pub use compare::{Gap, Growth};
pub use costs::Costs;
pub use entries::{Entries, Import, Library, Searched, SlowEntry};
pub use overview::Overview;
pub(crate) use part::startup_s;
pub use part::{Part, PartTimes};
pub use spread::{PhaseSpread, Range};
