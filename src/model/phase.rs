//! The phases that a rank goes through.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// A stretch of a rank's life, in order. A phase lasts until the rank enters another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    /// From exec to `main`.
    Loading,
    /// Python's imports, in a PyTorch program.
    Imports,
    /// A user's program, from `main` to `MPI_Init`, the rendezvous or the exit. Under MPI, Python's imports fall here.
    Main,
    /// The library storm.
    Storm,
    /// Access to the node's other ranks.
    Peers,
    /// PyTorch's first use of CUDA.
    Gpu,
    Init,
    /// The set-up of PyTorch's process group. It is stored as `init`: see [`Phase::without_mpi`].
    #[serde(rename = "init", skip_deserializing)]
    Rendezvous,
    /// Kernels and extensions that are compiled, or taken from a cache, at run time.
    Compiling,
    /// The first collective, which pays for lazy connections.
    FirstCollective,
    /// The workload, or a user's program between `MPI_Init` and `MPI_Finalize`.
    Workload,
    Finalize,
    /// From the end of `MPI_Finalize` to the end of the process.
    Exit,
}

/// Seconds spent in each phase that was completed.
pub type PhaseTimes = BTreeMap<Phase, f64>;

impl Phase {
    /// For a sentence, as in "mostly in ...".
    pub(crate) fn in_words(self) -> String {
        match self {
            Self::Loading => "loading libraries".into(),
            Self::Main => "the program's imports and set-up".into(),
            Self::Storm => "opening the test libraries".into(),
            Self::Peers => "the check of access between ranks".into(),
            Self::Workload => "the program's own work".into(),
            Self::Rendezvous | Self::FirstCollective => format!("the {self}"),
            _ => self.to_string(),
        }
    }

    /// What a stored phase means in a job that has no MPI.
    pub(crate) fn without_mpi(self) -> Self {
        if self == Self::Init { Self::Rendezvous } else { self }
    }
}

/// The phases of a rank without MPI, which may enter each of them many times.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timeline {
    /// Microseconds in each phase, less a stretch that was not completed.
    pub us: BTreeMap<Phase, u64>,
    pub last: Phase,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Loading => "loading",
            Self::Imports => "imports",
            Self::Gpu => "CUDA start-up",
            Self::Rendezvous => "rendezvous",
            Self::Compiling => "compiling",
            Self::Main => "main",
            Self::Storm => "storm",
            Self::Peers => "peer access",
            Self::Init => "MPI_Init",
            Self::FirstCollective => "first collective",
            Self::Workload => "workload",
            Self::Finalize => "MPI_Finalize",
            Self::Exit => "exit",
        })
    }
}
