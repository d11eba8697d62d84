//! Discovery, copy, relocation, leaks and clean-up.
//!
//! A copy mirrors absolute paths: `/opt/app/bin/app` becomes `ROOT/opt/app/bin/app`, so relative
//! references between its files hold. Absolute ones are rewritten, or overridden by variables.

pub mod discovery;
mod existing;
mod manifest;
pub(crate) mod ownership;
pub(crate) mod pack;
mod paths;
pub(crate) mod relocate;
mod request;
pub(crate) mod select;
pub(crate) mod storm;
pub(crate) mod transfer;

pub use existing::{Existing, existing};
pub use manifest::Manifest;
pub use ownership::liveness::State;
pub use ownership::mark::{Marked, claim, keep, marked_in, remove};
pub use pack::{pack, unpack};
pub use paths::{located, under};
pub use relocate::mix::{Mix, Side};
pub use relocate::recipe::Relocation;
pub use relocate::start::{CHECK_COPY, START_SCRIPT, write_start_script};
pub use request::{KeptRequest, Request, anchor_arguments, check_options};
pub use transfer::copy::{Copied, copy};

pub(crate) use manifest::is_users;
pub(crate) use ownership::leftovers::{Leftovers, NoteTaker};
pub(crate) use ownership::mark::{program_output_in, state_of_saved};
pub(crate) use relocate::sources::{Changes, Sources};
pub(crate) use select::private::Links;

released_names!(stage);
