//! Makes a program run from its copy, and checks that it does.

pub(crate) mod bytecode;
pub(crate) mod content;
pub(crate) mod leaks;
pub(crate) mod mix;
pub(crate) mod mpi_library;
pub(crate) mod python;
pub(crate) mod recipe;
pub(crate) mod rpath;
pub(crate) mod script;
pub(crate) mod sources;
pub(crate) mod start;
pub(crate) mod syntax;
pub(crate) mod template;
pub(crate) mod variables;
