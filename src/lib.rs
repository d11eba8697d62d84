//! Finds what an MPI job's start-up failure depends on.
//!
//! This library is the inside of the `launchprobe` and `launchprobe-mpi` binaries. The stable
//! interface is their command line, exit codes and JSON.
//!
//! Each module imports only those declared after it.

/// Adds to a module the names that it had in release 0.1.0.
macro_rules! released_names {
    ($($module:ident)::+) => {
        #[cfg(not(test))]
        pub use crate::released::$($module)::+::*;
    };
}

#[cfg(not(test))]
mod released;
#[cfg(not(test))]
pub use released::record;

pub mod cli;

pub mod report;

pub mod experiment;

pub mod agent;

mod sampling;

pub mod analysis;

pub mod causes;

pub mod stage;

mod backup;

pub mod launch;

pub mod binary;

#[path = "../probes/mod.rs"]
pub mod probes;

pub mod host;

pub mod journal;

pub mod protocol;

pub mod config;

pub mod model;
