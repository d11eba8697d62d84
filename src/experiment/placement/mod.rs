//! Getting the program and the nodes ready: locations, discovery, copies, caches and health.

pub(crate) mod caches;
pub mod copies;
pub(crate) mod delivery;
pub(crate) mod discovery;
pub(crate) mod location_check;
pub(crate) mod node_health;
pub mod nodes;
pub(crate) mod scratch;
