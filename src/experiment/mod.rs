//! The only code that both launches and analyses.
//!
//! `plan` says what to launch, `placement` puts the program there, and `trial` makes one launch.
//! `lifecycle` joins them in an `Experiment`, which each command's folder drives.

pub(crate) mod clean;
pub mod context;
pub(crate) mod copy_control;
pub mod doctor;
pub(crate) mod fingerprint;
pub mod first_run;
pub mod halt;
pub mod lifecycle;
pub mod narrow;
pub mod placement;
pub mod plan;
pub mod run;
pub mod stage;
pub mod store;
pub mod trial;
pub mod user;
pub(crate) mod watch;

released_names!(experiment);
