//! What the driver asks of one agent on each node between trials, and what each replies.

use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::node_error::NodeError;
use crate::model::doctor_facts::Reached;
use crate::model::location::{CacheState, Filesystem};
use crate::model::node_state::NodeState;
use crate::model::owner::Owner;
use crate::model::startup::Ability;
use crate::model::text::OsText;

/// Work on a node. None of it calls MPI.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NodeTask {
    CheckLocations(Vec<DirToCheck>),
    /// Makes a location's directory, unless it is there.
    MakeDir(OsText),
    /// Makes a copy's directory.
    Claim(OsText, Owner),
    /// Fills the claimed directory `root` from the file `pack`.
    Unpack {
        pack: OsText,
        root: OsText,
    },
    /// Makes a location's directory unless it is there, and looks at it and at these names in it.
    FindCopies(DirToCheck, Vec<OsText>),
    /// Makes a copy from a pack that is on its way, unless that copy is there already.
    Receive(Box<Delivery>),
    /// Removes those of the directories that this owner made.
    Abandon(Vec<OsText>, Owner),
    /// Makes files cold, or else warm. Their filesystem gets `timeout` to show that it answers at all.
    Cache {
        files: Files,
        evict: bool,
        timeout: Duration,
    },
    NodeHealth(HealthRequest),
    /// Finds a TCP port that nothing uses.
    FreePort,
    /// Has each node connect to the next.
    Reach(Ring),
    /// Reads the state that `firstrun` compares.
    State,
    /// Arranges the copy at `root` as the file `plan` says, so that some files come from another location.
    Mix {
        plan: OsText,
        root: OsText,
    },
    /// Marks copies as wanted beyond the run.
    Keep(Vec<OsText>),
    /// The same, and lets the owner's group read them.
    KeepForGroup(Vec<OsText>),
    Remove(Vec<OsText>),
    /// Removes the shared-memory files and session directories that a run's launches have left.
    RemoveLeftovers(Owner),
}

/// One pack, and the copy that each node makes of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Delivery {
    /// The pack's own number, since its file may be replaced.
    pub id: u64,
    pub route: Route,
    pub root: OsText,
    pub run_root: OsText,
    pub owner: Owner,
}

/// How a pack reaches a node.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Route {
    /// The node reads this file.
    File(OsText),
    /// The scheduler is writing this file of `len` bytes, in a claimed directory that the node then removes.
    Arriving { file: OsText, len: u64 },
    /// The built-in `program` broadcasts `file`, with `library` as its MPI if the loader would choose another.
    Mpi { file: OsText, program: OsText, library: Option<OsText> },
}

/// What a node has under the name of a pack's copy.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum CopyState {
    Absent,
    Whole,
    /// Unfinished, changed, or another user's. A job may be running from it, so it stays.
    Taken,
}

/// Nodes that each try the addresses of the next, and the last those of the first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ring {
    pub port: u16,
    /// Each node's name and addresses.
    pub nodes: Vec<(String, Vec<IpAddr>)>,
}

/// A set of files, named briefly enough for a command line.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Files {
    /// The regular files below a directory.
    Below(OsText),
    /// The originals of the regular files in a copy.
    OriginalsOf(OsText),
    /// The paths in a file, each ended by NUL.
    Listed(OsText),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DirToCheck {
    pub dir: OsText,
    /// Whether copies go there. If not, nothing is written.
    pub takes_copies: bool,
    /// Each node has its own, whatever detection says.
    pub local: bool,
}

/// What to look for on a node after a launch went wrong.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HealthRequest {
    /// The token of the launch whose processes are to be ended, and how long ago the launch began.
    pub launch: Option<(u32, Duration)>,
    /// Directories that should answer within `timeout`.
    pub dirs: Vec<OsText>,
    pub timeout: Duration,
}

/// A directory, as one node sees it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct DirView {
    pub filesystem: Filesystem,
    /// Why the node could not write there, if it tried.
    pub unwritable: Option<NodeError>,
    /// What programs can do there, if that was tried.
    pub abilities: Vec<Ability>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Health {
    /// The launch's processes that SIGKILL does not end.
    pub survivors: usize,
    pub dirs: Vec<Result<(), NodeError>>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum NodeReply {
    Done,
    Views(Vec<Result<DirView, NodeError>>),
    Copies(Box<DirView>, Vec<CopyState>),
    Cache(CacheState),
    Health(Health),
    State(Box<NodeState>),
    Port(u16),
    Reached(Vec<Reached>),
}

/// A task, with the type of its reply.
pub(crate) struct Question<R> {
    pub task: NodeTask,
    pub read: fn(NodeReply) -> Option<R>,
}

macro_rules! question {
    ($task:expr, $pattern:pat => $reply:expr) => {
        Question { task: $task, read: |reply| if let $pattern = reply { Some($reply) } else { None } }
    };
}

/// For a task whose reply says only that it is done.
pub(crate) fn done(task: NodeTask) -> Question<()> {
    question!(task, NodeReply::Done => ())
}

pub(crate) fn dir_views(dirs: Vec<DirToCheck>) -> Question<Vec<Result<DirView, NodeError>>> {
    question!(NodeTask::CheckLocations(dirs), NodeReply::Views(views) => views)
}

pub(crate) fn copies_in(dir: DirToCheck, names: Vec<OsText>) -> Question<(DirView, Vec<CopyState>)> {
    question!(NodeTask::FindCopies(dir, names), NodeReply::Copies(view, states) => (*view, states))
}

pub(crate) fn cache_state(files: Files, evict: bool, timeout: Duration) -> Question<CacheState> {
    question!(NodeTask::Cache { files, evict, timeout }, NodeReply::Cache(state) => state)
}

pub(crate) fn node_health(request: HealthRequest) -> Question<Health> {
    question!(NodeTask::NodeHealth(request), NodeReply::Health(health) => health)
}

pub(crate) fn node_state() -> Question<NodeState> {
    question!(NodeTask::State, NodeReply::State(state) => *state)
}

pub(crate) fn free_port() -> Question<u16> {
    question!(NodeTask::FreePort, NodeReply::Port(port) => port)
}

pub(crate) fn reach(ring: Ring) -> Question<Vec<Reached>> {
    question!(NodeTask::Reach(ring), NodeReply::Reached(reached) => reached)
}
