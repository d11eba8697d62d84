//! The log that the tracer appends to and the agent reads. Compiled into both.
//!
//! One memory file holds the tracer's code and, from [`LOG_OFFSET`], the log. Appending takes no
//! descriptor and no lock, never blocks, and what was appended outlives a kill.

use core::sync::atomic::AtomicU64;

/// Where the log starts in the file.
pub const LOG_OFFSET: usize = 1 << 20;
/// The log's size. Only the pages that are written take memory.
pub const LOG_WORDS: usize = 2 << 20;

/// The tracer's path is `/proc/OWNER//fd/N`, where slashes pad the owner to this range.
pub const OWNER: core::ops::Range<usize> = 6..13;

/// Whether an entry of `LD_AUDIT` is a tracer's path.
pub fn is_tracer(path: &[u8]) -> bool {
    path.starts_with(b"/proc/") && path.get(OWNER.end..).is_some_and(|rest| rest.starts_with(b"//fd/"))
}

#[repr(C)]
pub struct Log {
    /// A futex that counts the events for which the agent must wake at once.
    pub bell: core::sync::atomic::AtomicU32,
    pub agent: core::sync::atomic::AtomicU32,
    /// How many programs have been executed with the tracer.
    pub images: AtomicU64,
    /// How many events found no room.
    pub dropped: AtomicU64,
    /// How many paths Python's importer has looked up. Too many to be events.
    pub python_lookups: AtomicU64,
    /// How many words have been given out.
    pub used: AtomicU64,
    /// Events: `kind << 32 | bytes of text`, `image << 32 | thread`, nanoseconds, a value, the text.
    /// The kind is written last.
    pub words: [AtomicU64; LOG_WORDS],
}

/// The words of an event before its text.
pub const HEAD: usize = 4;

/// The kinds of event, with their value and text.
pub mod kind {
    /// A program was executed: the version of the loader's audit interface, and the name given to exec.
    pub const START: u32 = 1;
    /// `main` is next: 1 if the program has MPI or Python in it.
    pub const MAIN: u32 = 2;
    /// `MPI_Init` was called.
    pub const INIT: u32 = 3;
    /// `MPI_Init` returned: the world's size or 0.
    pub const INIT_DONE: u32 = 4;
    /// `MPI_Finalize` was called.
    pub const FINALIZE: u32 = 5;
    /// `MPI_Finalize` returned.
    pub const FINALIZE_DONE: u32 = 6;
    /// After `MPI_Init`, and each later import: `major << 40 | minor` page faults, and the text of `/proc/self/io`.
    pub const USAGE: u32 = 7;
    /// The text of `LD_LIBRARY_PATH`.
    pub const LIBRARY_PATH: u32 = 8;
    /// The loader is asked for a name, or tries a path: its `LA_SER_` flag, and the name or path.
    pub const SEARCH: u32 = 9;
    /// The loader starts on an object and the object's dependencies.
    pub const BATCH: u32 = 10;
    /// An object is mapped: its identity, and its path.
    pub const OPEN: u32 = 11;
    /// The object just mapped needs static thread-local storage: how many bytes.
    pub const STATIC_TLS: u32 = 12;
    /// An object's constructors start: its identity.
    pub const CONSTRUCT: u32 = 13;
    /// The constructors that this thread started last have ended.
    pub const CONSTRUCTED: u32 = 14;
    /// Python has imported a module, or failed to: the import's start time, and the module's name.
    pub const IMPORTED: u32 = 15;
    /// Python's importer has found a module's file: the path. The event's thread is 0.
    pub const SOURCE: u32 = 16;
    /// A thread starts on something: which [`super::span`].
    pub const ENTER: u32 = 17;
    /// It is done with that.
    pub const LEAVE: u32 = 18;
    /// Python starts to import `torch`.
    pub const PYTORCH: u32 = 19;
}

/// What a Python program can be busy with while it starts.
pub mod span {
    /// An import that is not part of another.
    pub const IMPORT: u64 = 0;
    pub const GPU: u64 = 1;
    pub const RENDEZVOUS: u64 = 2;
    pub const FIRST_COLLECTIVE: u64 = 3;
    pub const COMPILE: u64 = 4;
}
