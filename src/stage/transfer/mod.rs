//! Writes a copy to a directory.

pub(crate) mod copy;
pub(crate) mod file_bytes;
pub(crate) mod writer;
