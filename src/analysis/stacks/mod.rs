//! From the nodes' samples of a running job to the ranks that hold it up.

mod headline;
mod merge;

pub(crate) use headline::{headline, whereabouts};
pub use merge::merge;
