//! The loader and `MPI_Init` tracer: the agent's side of it.
//!
//! The side that runs in the program is `audit/`, which the build script compiles.

mod event;
mod imports;
mod objects;
mod phases;
mod search;
mod shared;
mod summary;
mod timeline;
mod tracer;
mod usage;

pub use tracer::{Tracer, is_loader_complaint};
