//! What came of one use of the launcher.

use std::time::Instant;

use super::capture::Capture;
use super::rank_records::RankRecords;
use crate::causes::Diagnosis;
use crate::experiment::plan::patterns::Match;
use crate::experiment::plan::software::SoftwareStack;
use crate::launch::supervise::Ended;

/// Why the driver ended a launch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stop {
    /// Ctrl-C.
    Cancelled,
    /// The run's time is up.
    OutOfTime,
    /// The launch's own deadline has passed.
    Deadline,
    /// Its output has decided it.
    Matched(Match),
    /// A rank has failed, and its launcher leaves the others running.
    RankFailed,
}

/// A launch that has ended.
pub struct Launched {
    /// What its ranks said.
    pub tally: RankRecords,
    /// What else it printed.
    pub output: Capture,
    /// What that points to.
    pub diagnosis: Diagnosis,
    /// How its launcher ended.
    pub ended: Ended,
    /// Why the driver ended it, if it did.
    pub stop: Option<Stop>,
    /// Whether a rank entered a phase in the last third of its time.
    pub late_phase: bool,
    /// Whether a new line was printed then.
    pub late_output: bool,
    /// Whether the driver, the launcher or an agent was stopped for a while.
    pub was_suspended: bool,
    /// Records that went missing.
    pub lost: u64,
    /// What marks its frames and its processes.
    pub token: u32,
    /// When the launcher was started.
    pub began: Instant,
}

impl Launched {
    /// Why the scheduler did not start it, if that is what happened.
    pub fn refusal(&self, stack: &SoftwareStack) -> Option<String> {
        match self.tally.started {
            0 => stack.launcher.refusal(&self.output.text()),
            some if some < self.tally.ranks.len() => crate::launch::node_refusal(&self.output.text()),
            _ => None,
        }
    }
}
