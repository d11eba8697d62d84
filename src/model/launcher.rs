//! The kinds of MPI and of launcher.

use std::fmt;

use serde::{Deserialize, Serialize};

/// MPI libraries that share their settings and their way of starting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MpiFamily {
    /// Open MPI, and its derivatives such as HPC-X.
    OpenMpi,
    /// MPICH, and derivatives that have no entry of their own.
    Mpich,
    /// Intel MPI.
    Intel,
    /// Cray MPICH.
    Cray,
}

/// A program that starts ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LauncherKind {
    /// Open MPI's `mpirun`.
    OpenMpi,
    /// The `mpiexec` of MPICH and Intel MPI.
    Hydra,
    /// Slurm's.
    Srun,
    /// The `mpiexec` of HPE's Parallel Application Launch Service.
    Pals,
    /// `flux run`.
    Flux,
    /// PyTorch's, which another launcher starts on each node.
    Torchrun,
    /// launchprobe itself, on this machine.
    Local,
    /// Any other, from a command template.
    Template,
}

impl fmt::Display for MpiFamily {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::OpenMpi => "Open MPI",
            Self::Mpich => "MPICH",
            Self::Intel => "Intel MPI",
            Self::Cray => "Cray MPICH",
        })
    }
}

impl fmt::Display for LauncherKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
