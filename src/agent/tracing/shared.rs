//! The memory file that carries the tracer into a program, and the tracer's events out.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread;

use memmap2::{MmapOptions, MmapRaw};
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::signal::SigSet;
use nix::sys::socket::{MsgFlags, send};
use rustix::fs::{MemfdFlags, memfd_create};

use super::event::Event;
use crate::probes::trace::wire::{HEAD, LOG_OFFSET, Log};

static CODE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/tracer.so"));
const _: () = assert!(CODE.len() <= LOG_OFFSET);

/// Above the numbers that scripts pick, and below 64, where the kernel would grow the descriptor table.
const FIRST_DESCRIPTOR: RawFd = 50;
const BELL_STACK: usize = 64 << 10;

struct Mapping(MmapRaw);

impl Mapping {
    fn log(&self) -> &Log {
        // SAFETY: the mapping is page-aligned, sealed at this size, and any bytes are valid atomics.
        unsafe { &*self.0.as_ptr().cast() }
    }
}

/// The agent's end of the memory file.
pub struct Shared {
    file: File,
    mapping: Arc<Mapping>,
    /// Readable after the tracer has rung.
    bell: UnixStream,
    /// The first word that has not been read.
    next: usize,
}

impl Shared {
    pub fn create() -> io::Result<Self> {
        let size = (LOG_OFFSET + size_of::<Log>()) as u64;
        if CODE.is_empty() {
            return Err(io::Error::other("the tracer exists only for x86-64 and AArch64"));
        }
        if getrlimit(Resource::RLIMIT_FSIZE)?.0 < size {
            return Err(io::Error::other("its log is larger than `ulimit -f` allows"));
        }
        let low = memfd_create(c"launchprobe-trace", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        let mut file = match fcntl(&low, FcntlArg::F_DUPFD_CLOEXEC(FIRST_DESCRIPTOR)) {
            // SAFETY: the descriptor is new, so nothing else owns it.
            Ok(high) => unsafe { File::from_raw_fd(high) },
            Err(_) => File::from(low),
        };
        file.write_all(CODE)?;
        file.set_len(size)?;
        fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK))?;
        let mapping = Arc::new(Mapping(MmapOptions::new().offset(LOG_OFFSET as u64).map_raw(&file)?));
        mapping.log().agent.store(std::process::id(), Relaxed);

        let (bell, ringer) = UnixStream::pair()?;
        bell.set_nonblocking(true)?;
        let theirs = Arc::clone(&mapping);
        thread::Builder::new().stack_size(BELL_STACK).spawn(move || relay(&theirs.log().bell, &ringer))?;
        Ok(Self { file, mapping, bell, next: 0 })
    }

    pub fn descriptor(&self) -> RawFd {
        self.file.as_raw_fd()
    }

    pub fn bell(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }

    pub fn lost_events(&self) -> bool {
        self.mapping.log().dropped.load(Relaxed) > 0
    }

    pub fn python_lookups(&self) -> u64 {
        self.mapping.log().python_lookups.load(Relaxed)
    }

    /// The events since the last call. Stops at a half-written event, unless the writers have `ended`.
    pub fn read(&mut self, ended: bool) -> Vec<Event> {
        let _ = self.bell.read(&mut [0; 256]);
        let log = self.mapping.log();
        let words = log.words.get(..log.used.load(Acquire) as usize).unwrap_or(&log.words);
        let mut events = Vec::new();
        while let Some([first, origin, at, value, rest @ ..]) = words.get(self.next..) {
            let first = first.load(Acquire);
            let (kind, length) = ((first >> 32) as u32, first as u32 as usize);
            let Some(text) = rest.get(..length.div_ceil(8)).filter(|_| kind != 0 || ended) else { break };
            self.next += HEAD + text.len();
            let mut bytes = Vec::with_capacity(text.len() * 8);
            text.iter().for_each(|word| bytes.extend_from_slice(&word.load(Relaxed).to_le_bytes()));
            bytes.truncate(length);
            let [origin, at_ns, value] = [origin, at, value].map(|word| word.load(Relaxed));
            events.push(Event { kind, image: (origin >> 32) as u32, thread: origin as u32, at_ns, value, text: bytes });
        }
        events
    }
}

impl Drop for Shared {
    /// Ends the relay, whose next write fails.
    fn drop(&mut self) {
        let _ = self.bell.shutdown(std::net::Shutdown::Both);
        self.mapping.log().bell.fetch_add(1, Release);
        futex(&self.mapping.log().bell, libc::FUTEX_WAKE, 1);
    }
}

/// Turns the futex into a socket to poll. The tracer cannot keep a descriptor: the program could close or reuse it.
fn relay(bell: &AtomicU32, ringer: &UnixStream) {
    let _ = SigSet::all().thread_block();
    let mut heard = 0;
    loop {
        futex(bell, libc::FUTEX_WAIT, heard);
        heard = bell.load(Acquire);
        if send(ringer.as_raw_fd(), &[0], MsgFlags::MSG_NOSIGNAL).is_err() {
            return;
        }
    }
}

fn futex(word: &AtomicU32, operation: i32, value: u32) {
    // SAFETY: waiting and waking only read the word, and the null is "no time-out".
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), operation, value, std::ptr::null::<libc::timespec>()) };
}
