//! Staging by itself: a copy that is kept, a pack, or a copy made from a pack.

mod copy;
pub(crate) mod from_pack;
mod kept;
pub(crate) mod pack;
pub(crate) mod payoff;
mod steps;

pub(crate) use copy::stage_for;
pub use copy::stage_only;
pub use kept::{Kept, LeftBehind, Payoff};
