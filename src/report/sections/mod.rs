//! What reports say, before it is given a format.

pub(crate) mod actions;
pub(crate) mod advice;
pub(crate) mod brief;
pub(crate) mod caveats;
pub(crate) mod compile_caches;
pub mod doctor;
pub mod explain;
pub(crate) mod failures;
pub(crate) mod filesystems;
pub mod first_run;
pub mod narrow;
pub(crate) mod narrow_words;
mod next_steps;
pub(crate) mod peers;
pub mod preview;
pub(crate) mod rerun;
pub mod run;
pub(crate) mod stacks;
pub(crate) mod staging;
pub(crate) mod startup;
pub(crate) mod ticket;
pub(crate) mod timings;
