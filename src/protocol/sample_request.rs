//! Which processes `launchprobe sample` is to look at.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SampleRequest {
    /// Marks the frames of the answer.
    pub token: u32,
    pub scope: Scope,
    /// Older ranks belong to another command of the same job.
    pub younger_than: Option<Duration>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Scope {
    /// This process is one rank, or the wrapper of one.
    Rank(i32),
    /// The ranks among this process and its descendants.
    Below(i32),
    /// The ranks in which a variable has this value, or has it as a part of a path. With no value, the sampler's own.
    Variable(String, Option<String>),
}

/// The hidden command that takes a request as its argument.
pub(crate) const COMMAND: &str = "sample";
