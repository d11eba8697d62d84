//! Which run a directory or a leftover belongs to, and removing only what is certain to be launchprobe's.

pub(crate) mod leftovers;
pub(crate) mod liveness;
pub(crate) mod mark;
pub(crate) mod reuse;
