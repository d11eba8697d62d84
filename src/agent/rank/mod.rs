//! The agent as one rank's parent.

mod compile_caches;
pub(crate) mod group_signals;
pub(crate) mod instruments;
pub(crate) mod mappings;
pub mod meet;
pub(crate) mod parent;
pub mod place;
pub(crate) mod signals;
pub(crate) mod stuck;
pub(crate) mod surroundings;
