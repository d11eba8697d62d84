//! What a program file is, and what it loads: ELF, the loader's rules, `#!` lines, and which MPI.

pub(crate) mod abi;
pub mod elf;
pub mod ld_cache;
pub mod listing;
pub mod mpi;
pub mod search;
pub mod shebang;
pub(crate) mod thread_storage;
