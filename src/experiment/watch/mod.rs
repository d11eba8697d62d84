//! `watch` and `stacks`: looks at a job that launchprobe has not changed.

pub(crate) mod job;
mod monitor;
pub(crate) mod output;
mod parent;
mod record;

pub(crate) use monitor::Options;
pub(crate) use parent::watch;
pub(crate) use record::Record;
