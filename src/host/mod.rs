//! What this node is like: mounts, caches, counters, limits, namespaces and RDMA state.

pub mod abilities;
pub mod account;
pub(crate) mod ask;
pub mod cache;
pub(crate) mod command;
pub mod container;
pub mod counters;
pub mod deadline;
pub mod descriptors;
pub mod fabric;
mod filesystems;
pub(crate) mod gpus;
pub mod limits;
pub mod memory;
pub mod mounts;
pub mod network;
pub(crate) mod parallel;
pub mod process_credentials;
pub(crate) mod process_limit;
pub mod process_settings;
pub mod processes;
pub mod progress;
pub mod state;
pub(crate) mod sysfs;

released_names!(host);

pub fn node_name() -> String {
    nix::unistd::gethostname().map_or("unknown".into(), |name| name.to_string_lossy().into_owned())
}
