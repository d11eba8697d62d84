//! One launch: starting it, listening to it, and judging it.

pub(crate) mod aborts;
pub mod capture;
pub(crate) mod file_guard;
pub(crate) mod groups;
pub(crate) mod judge;
pub mod launch_request;
pub mod launched;
pub(crate) mod listener;
pub(crate) mod observe;
mod placement;
pub(crate) mod program_output;
pub mod rank_records;
pub(crate) mod runner;
#[cfg(test)]
pub(crate) mod scripted;
pub(crate) mod shell_lines;
pub(crate) mod tracer_check;
