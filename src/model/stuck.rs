//! Where a rank was when it stopped.

use serde::{Deserialize, Serialize};

use super::snapshot::{Frame, Position};

/// The state of a rank that a signal has stopped.
pub(crate) const STOPPED: &str = "stopped";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stuck {
    /// The built-in program's operation, such as `Gatherv`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation: Option<String>,
    /// The size of that operation's messages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    /// The workload's iteration, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub iteration: Option<u64>,
    /// Whether the rank was still making progress.
    pub advancing: bool,
    /// The kernel's state of the process, such as `sleeping`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
    /// The kernel function in which the process waited.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait_channel: Option<String>,
    /// Innermost frame first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stack: Vec<String>,
    /// Why the attempt to get a stack failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_stack: Option<String>,
    /// The communication call on the stack, such as `MPI_Recv`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_call: Option<String>,
    /// The path for which a system call waited, and its kind of filesystem.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocked_on: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filesystem: Option<String>,
    /// The Python module that was being imported.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub importing: Option<String>,
}

impl From<Position> for Stuck {
    fn from(position: Position) -> Self {
        let Position { state, wait_channel, no_stack, call, blocked_on, filesystem, importing, frames, .. } = position;
        // The built-in program's own frames say less than its operation does.
        let is_built_in = |frame: &Frame| frame.object.as_ref().is_some_and(|path| path.contains("/launchprobe-mpi"));
        let stack =
            frames.iter().take_while(|frame| call.is_none() || !is_built_in(frame)).map(Frame::to_string).collect();
        Self {
            state,
            wait_channel,
            stack,
            no_stack,
            in_call: call,
            blocked_on,
            filesystem,
            importing,
            ..Self::default()
        }
    }
}

impl Stuck {
    /// The operation, or else (as for a user's program) the MPI call on the stack.
    pub fn call(&self) -> Option<&str> {
        let seen = self.in_call.as_deref().map(|call| mpi_call(call).unwrap_or(call));
        self.operation.as_deref().or(seen).or_else(|| self.stack.iter().rev().find_map(|frame| mpi_call(frame)))
    }
}

/// `Gatherv`, for a frame in `MPI_Gatherv` or `PMPI_Gatherv`.
pub fn mpi_call(frame: &str) -> Option<&str> {
    frame.strip_prefix('P').unwrap_or(frame).strip_prefix("MPI_")?.split(' ').next()
}

/// From the letter in `/proc/PID/stat`.
pub(crate) fn state_name(state: char) -> &'static str {
    match state {
        'R' => "running",
        'S' | 'I' => "sleeping",
        'D' => "in uninterruptible sleep",
        'T' => STOPPED,
        't' => "stopped by a tracer",
        _ => "dead",
    }
}
