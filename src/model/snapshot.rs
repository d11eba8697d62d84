//! Where the ranks of a running job are: as one node sees them, and merged.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::stuck::STOPPED;

/// One call on a stack.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Frame {
    /// `??` where there is no symbol.
    pub function: String,
    /// The source file and line, where the code has them.
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The executable or library. `None` for Python.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<String>,
}

/// Where a rank is. Whatever is absent is unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Position {
    /// Whether it was seen to compute, to read or write, or to go from one call to another.
    pub moving: bool,
    /// The call in which it communicates, such as `MPI_Recv`.
    pub call: Option<String>,
    /// The program's own innermost frame.
    pub caller: Option<Frame>,
    /// The path for which a system call waits, with the call's name and the path's kind of filesystem.
    pub blocked_on: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub system_call: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filesystem: Option<String>,
    /// The Python module that is being imported.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub importing: Option<String>,
    /// The name of a child process for which it waits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub child: Option<String>,
    /// The kernel's state of the thread, such as `sleeping`, and the kernel function in which it waits.
    pub state: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait_channel: Option<String>,
    /// Innermost first.
    pub frames: Vec<Frame>,
    /// Why there are no frames.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_stack: Option<String>,
    /// Listed only where there are no frames.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub open_files: Vec<String>,
}

/// One node's ranks of one launch. Each distinct position is sent once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeSample {
    pub node: String,
    /// Tells the launches of one job apart. Empty where the launcher has no name for a launch.
    pub launch: String,
    /// How many ranks the launch has on all nodes.
    pub size: Option<u32>,
    pub positions: Vec<Position>,
    pub ranks: Vec<SampledRank>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SampledRank {
    pub rank: u32,
    /// An index into the node's positions.
    pub position: usize,
    /// A checksum of what changes as the rank advances.
    pub progress: u32,
}

/// Ranks that are at one place.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RankGroup {
    pub ranks: Vec<u32>,
    pub nodes: Vec<String>,
    /// That of one of them.
    #[serde(flatten)]
    pub position: Position,
    /// Those among `ranks` that are only assumed to be here, since their stacks could not be read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unread: Vec<u32>,
}

/// One look at one launch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Snapshot {
    /// When it was taken, in RFC 3339, and why.
    pub taken: String,
    pub reason: String,
    pub launch: String,
    /// The ranks for which the others wait.
    pub suspects: Vec<u32>,
    /// The largest first.
    pub groups: Vec<RankGroup>,
    /// Ranks of the launch that were not found.
    pub missing: Vec<u32>,
    /// Nodes that gave no answer. Under this name `--anonymize` finds them.
    #[serde(rename = "hosts")]
    pub silent_nodes: Vec<String>,
    /// Whether only the node of launchprobe itself was looked at.
    pub one_node: bool,
}

/// How a watched command ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WatchedExit {
    pub status: super::exit::Status,
    /// Whether `--kill-on-stall` ended it.
    pub killed: bool,
    /// After a failure: the causes that its output points to, the most likely first, and its first error lines.
    pub causes: Vec<super::cause::CauseMatch>,
    pub errors: Vec<String>,
    /// Whether its output could be read back. A terminal's cannot.
    pub output_read: bool,
}

impl Position {
    /// Whether it is held up by something other than its peers.
    pub fn is_held(&self) -> bool {
        let is_halted = self.state.as_deref().is_some_and(|state| !["running", "sleeping"].contains(&state));
        !self.moving && (self.blocked_on.is_some() || is_halted)
    }

    pub fn is_stopped(&self) -> bool {
        self.state.as_deref().is_some_and(|state| state.starts_with(STOPPED))
    }

    /// Whether it waits for its peers.
    pub fn is_waiting(&self) -> bool {
        self.call.is_some() && !self.moving && !self.is_held()
    }
}

/// `solve (halo.c:41)`, or `solve (libhalo.so)`.
impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |path: &str| path.rsplit('/').next().unwrap_or_default().to_owned();
        match (&self.file, self.line, &self.object) {
            (Some(file), Some(line), _) => write!(f, "{} ({}:{line})", self.function, name(file)),
            (_, _, Some(object)) => write!(f, "{} ({})", self.function, name(object)),
            _ => f.write_str(&self.function),
        }
    }
}
