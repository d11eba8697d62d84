//! What `doctor`'s probe saw from inside a rank. Whatever is absent is unknown.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::container::Runtime;
use super::launcher::MpiFamily;
use super::peer::{Denial, PeerAccess};
use super::startup::Ability;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Seen {
    /// From every rank.
    Rank(RankFacts),
    /// From the first rank of each node.
    Node(Box<NodeFacts>),
    /// Why the probe did not report.
    Failed(String),
}

/// What can differ between the ranks of a node.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RankFacts {
    /// What the rank could reach of its neighbour.
    pub peers: PeerAccess,
    pub limits: Limits,
    /// The CPUs on which it may run, as `0-3,8`. Empty if that is all of its node's.
    #[serde(default)]
    pub cpus: String,
    #[serde(default)]
    pub cuda: Cuda,
}

/// What NVIDIA's driver told a rank.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cuda {
    /// Its library cannot be loaded.
    #[default]
    Absent,
    /// It gave no answer in this many seconds.
    Hung(u64),
    /// Its error's name, or how it crashed.
    Failed(String),
    Ready {
        /// The newest CUDA that it supports, as 12040 for 12.4.
        version: u32,
        /// The start of each visible GPU's UUID.
        gpus: Vec<String>,
        /// Whole seconds that `cuInit` took.
        seconds: u64,
    },
}

/// What a node has of GPUs, by its device files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuDevices {
    pub nvidia: usize,
    pub amd: bool,
    pub intel: bool,
}

/// An address on which the job would have other nodes reach this one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChosenAddress {
    /// The setting that chooses it. `None` for the address of the host's name.
    pub setting: Option<String>,
    /// `None` if the setting names no interface that has one.
    pub address: Option<IpAddr>,
}

/// Whether a node could connect to an address of another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reached {
    Yes,
    No(String),
    Unknown,
}

/// Soft limits, with [`Limits::NONE`] for unlimited.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Limits {
    /// Bytes of locked memory.
    pub locked: u64,
    pub files: u64,
    /// Bytes of address space.
    pub address: u64,
}

impl Limits {
    pub const NONE: u64 = u64::MAX;
}

/// What the ranks of a node share.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeFacts {
    /// The variables that steer MPI's transports, of those that are set.
    pub variables: BTreeMap<String, String>,
    /// The container runtime that was detected.
    pub runtime: Option<Runtime>,
    /// Whether the ranks are in a PID namespace other than the machine's first.
    pub pid_namespace: bool,
    /// Whether the ranks may reach any process, as root may.
    pub privileged: bool,
    /// The free bytes and the size of `/dev/shm`.
    pub shm: Option<(u64, u64)>,
    pub huge_pages: Option<HugePages>,
    /// `$TMPDIR`, or `/tmp`.
    pub tmp: Directory,
    /// The `--at` locations, each followed by its alias.
    pub locations: Vec<Directory>,
    /// The look-up of the node's own host name.
    pub resolution: Resolution,
    /// The interface and address of each route to other nodes.
    pub addresses: Vec<(String, String)>,
    pub chosen_addresses: Vec<ChosenAddress>,
    pub gpu_devices: GpuDevices,
    /// RDMA and CXI ports.
    pub ports: Vec<Port>,
    pub program: Option<ProgramFacts>,
    /// Values that should be the same on every node, by name.
    pub traits: BTreeMap<String, String>,
}

impl NodeFacts {
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }
}

/// The kernel's pool of huge pages of the default size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HugePages {
    pub total: u64,
    /// Pages that are neither used nor reserved.
    pub free: u64,
    /// How many more pages the kernel may make on demand.
    pub on_demand: u64,
}

/// A directory, as a rank found it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Directory {
    pub path: String,
    /// Whether the directory gave no answer in time.
    pub hung: bool,
    /// The errno from opening the directory.
    pub unreachable: Option<i32>,
    /// The errno from writing a file there.
    pub unwritable: Option<i32>,
    pub kind: String,
    /// Whether nodes share the filesystem, whose type is `kind`.
    pub shared: bool,
    pub noexec: bool,
    /// Free bytes.
    pub free: Option<u64>,
    /// What programs can do there. Empty if not tried.
    pub abilities: Vec<Ability>,
}

/// What became of looking up a node's own name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Resolution {
    /// The name has an address that other nodes might reach.
    Routable,
    /// The name has only loopback addresses.
    Loopback,
    /// The resolver's error.
    Error(String),
    /// The resolver gave no answer in time.
    #[default]
    Hung,
}

/// A port of an RDMA or CXI device.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Port {
    /// `mlx5_0:1` or `cxi0`.
    pub name: String,
    /// `ACTIVE`, or the logical and the physical state, as in `DOWN (Polling)`.
    pub state: String,
    pub rate: Option<String>,
    pub model: Option<String>,
    pub firmware: Option<String>,
    /// The device's file, if the rank may not open that file.
    pub closed_file: Option<String>,
}

impl Port {
    /// The state of a port that carries traffic.
    pub const ACTIVE: &str = "ACTIVE";

    pub fn is_active(&self) -> bool {
        self.state == Self::ACTIVE
    }
}

/// The user's program, as the loader on one node sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProgramFacts {
    /// Why the program cannot be found.
    pub absent: Option<String>,
    /// Why the libraries could not be listed.
    pub unlisted: Option<String>,
    /// For a script, the interpreter that was examined instead.
    pub interpreter: Option<String>,
    /// Why the program's processes will not be dumpable.
    pub undumpable: Option<String>,
    pub libraries: usize,
    /// The libraries that were not found.
    pub missing: Vec<String>,
    /// What the loader refused: symbol versions, and symbols that the executable itself needs.
    pub mismatched: Vec<String>,
    /// Symbols that libraries lack. Harmless until called.
    pub undefined: Vec<String>,
    /// The program's files on a `noexec` mount.
    pub noexec: Vec<String>,
    pub mpi: Option<MpiFamily>,
    /// The path of the MPI library.
    pub mpi_library: String,
    pub links_pmix: bool,
    /// The version of the CUDA runtime that it loads, as 12040 for 12.4, or as 12000 where only the 12 is known.
    pub cuda_runtime: Option<u32>,
    /// Whether its MPI is linked with a GPU library, or has a plug-in for one. `None` if that cannot be told.
    pub mpi_is_gpu_aware: Option<bool>,
    /// The protocols that the launcher offers.
    pub offered: BTreeSet<Protocol>,
}

/// A way in which a launcher tells MPI about the other ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Protocol {
    Pmix,
    /// PMI-1 or PMI-2, over a socket.
    Pmi,
    Cray,
}

impl std::fmt::Display for Protocol {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Pmix => "PMIx",
            Self::Pmi => "PMI",
            Self::Cray => "Cray's PMI",
        })
    }
}

/// All that the ranks of one node said.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeReport {
    pub name: String,
    pub started: u32,
    /// Each distinct reply, and how many ranks gave it.
    pub ranks: BTreeMap<RankFacts, u32>,
    /// Sent by the node's first rank.
    pub facts: Option<NodeFacts>,
    pub failures: BTreeSet<String>,
    /// Another node, and what became of a connection to each of its chosen addresses.
    pub reached: Option<(String, Vec<(ChosenAddress, Reached)>)>,
}

impl NodeReport {
    pub fn add(&mut self, seen: Seen) {
        match seen {
            Seen::Rank(facts) => *self.ranks.entry(facts).or_default() += 1,
            Seen::Node(facts) => self.facts = Some(*facts),
            Seen::Failed(why) => drop(self.failures.insert(why)),
        }
    }

    /// What the node's ranks could not reach.
    pub fn denials(&self) -> impl Iterator<Item = &Denial> {
        self.ranks.keys().flat_map(|rank| &rank.peers.denied)
    }

    pub fn reported(&self) -> u32 {
        self.ranks.values().sum()
    }
}
