//! Starts ranks through the site's launcher, holds their deadline and ends them.

mod asked;
mod choice;
mod identity;
mod launcher;
mod launchers;
mod line;
mod schedulers;
mod search;
pub mod supervise;

pub(crate) use asked::ranks_per_node;
pub use choice::Choice;
pub use identity::{Identity, is_one_of_many};
pub use launcher::{Launcher, env_line};
pub(crate) use launchers::flux::{cancel_job, job_id_in};
pub use launchers::local::run_locally;
pub use launchers::srun::first_crash;
pub(crate) use launchers::srun::{signal_step, step_of};
pub(crate) use launchers::{Ending, describe};
pub use line::{CommandLine, LaunchPurpose};
pub use schedulers::allocation::{Allocation, Scheduler};
pub(crate) use schedulers::refusal::node_refusal;
pub use schedulers::refusal::{is_delay, is_grant};
pub(crate) use schedulers::request::filled;
pub use schedulers::request::login_node_hint;
pub use search::{is_launcher, is_submitter, launching_line};

released_names!(launch);
