//! Levels and nodes that take longer.

pub(crate) mod payoff;
pub(crate) mod slow_node;
pub(crate) mod slowdown;
