//! `doctor` on the nodes: an agent starts a probe under the wrap, and passes on what it saw.
//!
//! The probe is this executable. It meets its node's other probes on its stdin and stdout, and
//! reports on its stderr, since those are the descriptors that every container runtime passes on.

mod cuda;
mod directory;
mod gpu_program;
mod into_image;
mod probe;
mod program;
mod under_wrap;

pub(super) use probe::main as probe;
pub(super) use under_wrap::run_under_wrap;
