//! A copy as one compressed file, which can be unpacked under any root.
//!
//! The file is a line with its format's number, a zstd frame with the [`Index`] as JSON, and a zstd frame with the
//! files' bytes in the index's order. Each frame has a checksum. Paths are rewritten only as the files are unpacked.

mod index;
mod read;
mod write;

pub(crate) use index::{DAMAGED, Index, Origin};
pub use read::unpack;
pub(crate) use read::unpack_to;
pub use write::pack;
pub(crate) use write::{Effort, write};
