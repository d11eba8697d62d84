//! From settings to what is launched: the site, the software, the sizes and the cells.

pub(crate) mod built_in_program;
pub mod design;
pub(crate) mod image;
mod intended_mpi;
pub(crate) mod locations;
pub mod patterns;
pub(crate) mod rank_program;
pub mod setup;
pub mod site;
pub mod sizes;
pub mod software;
pub(crate) mod variant;
