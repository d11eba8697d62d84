//! What a rank tells the driver.
//!
//! A healthy rank's records must stay under 1 KB in all, hence the short names. The aliases are what a built-in
//! program sends that was built before those names.

use serde::{Deserialize, Serialize};

use crate::model::binding::Binding;
use crate::model::built_in::{Timing, WrongData};
use crate::model::compile_cache::CompileCache;
use crate::model::exit::Exit;
use crate::model::leak::Leaks;
use crate::model::location::Counters;
use crate::model::peer::PeerAccess;
use crate::model::phase::{Phase, Timeline};
use crate::model::startup::{LoadTotals, Slow, Startup, StormTimes};
use crate::model::stuck::Stuck;
use crate::model::usage::Use;

/// One message from a rank.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Record {
    /// The agent is about to execute the program on this node.
    #[serde(rename = "a")]
    Start(String),
    #[serde(rename = "b")]
    Binding(Binding),
    /// The name of a cache that serves the rank's files. From one rank.
    FileCache(String),
    /// Why the program could not be executed.
    NotStarted(String),
    /// The rank enters a phase, this many microseconds after the exec.
    #[serde(rename = "p")]
    Phase(Phase, u64),
    /// All the phases of a rank without MPI, in the place of those sent so far.
    Timeline(Timeline),
    /// From the first rank, and from any that is still compiling at its deadline.
    Caches(Vec<CompileCache>),
    /// The size of `MPI_COMM_WORLD`.
    #[serde(rename = "w", alias = "world")]
    World(u32),
    /// What the rank could reach of its neighbour.
    #[serde(rename = "n", alias = "peers")]
    Peers(PeerAccess),
    #[serde(rename = "t", alias = "storm")]
    Storm(StormTimes),
    /// How long the workload's operations took. From one rank.
    Timings(Vec<Timing>),
    /// A message held other bytes than were sent.
    WrongData(WrongData),
    /// Why the rank cannot do what was asked. The trial cannot pass.
    Refusal(String),
    /// A warning for the report.
    Note(String),
    /// What loading cost. From every traced rank.
    #[serde(rename = "l")]
    Totals(LoadTotals),
    /// Where the start-up time went. From a sample of ranks, and from any rank that fails.
    Startup(Box<Startup>),
    /// The slowest object or package, if slow. From ranks that send no `Startup`.
    #[serde(rename = "s")]
    Slow(Slow),
    /// What was loaded from outside the copy.
    Leaks(Leaks),
    /// Files that the program used. From the traced ranks of a discovery.
    Used(Vec<Use>),
    /// The change in the node's filesystem counters. From one rank a node.
    Counters(Counters),
    /// Where the rank was when it was stopped or died.
    Stuck(Box<Stuck>),
    #[serde(rename = "x")]
    Exit(Exit),
    /// The agent has nothing more to say or to do.
    Done,
    /// Says nothing. It shows the agent whether the launcher reads.
    Ping,
    /// The agent has sent its trace, ahead of the end.
    Reported,
    /// The agent was stopped for a while, as by the scheduler.
    Suspended,
    /// The scheduler's name for this launch. From one rank a node.
    Step(String),
    /// Why the agent itself could not go on. That is no fault of the program's.
    Fault(String),
    /// The answer of a step that is no trial. Its type is the asker's business.
    Reply(serde_json::Value),
}
