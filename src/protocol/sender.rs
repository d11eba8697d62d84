//! Sends a rank's records to the driver, on the launcher's stderr.

use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::sleep;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

use super::frame::{self, Stream};
use super::record::Record;
use crate::model::phase::Phase;

/// The variable in which an agent gives its child [`Sender::handover`].
pub const HANDOVER: &str = "LAUNCHPROBE_RANK";

/// Launchers read a rank's pipe in blocks of 4 KiB or more, and cut the line that straddles one.
const FRAMES_A_BURST: usize = 15;
const PAUSE: Duration = Duration::from_micros(500);
/// Shorter than `PAUSE`, since a pipe can be polled for emptiness and the wait adds to a trial's wall time.
const PIPE_PAUSE: Duration = Duration::from_micros(50);
const MAX_PAUSES: usize = 2000;

nix::ioctl_read_bad!(
    /// Asks how many bytes wait in a pipe.
    bytes_waiting,
    libc::FIONREAD,
    libc::c_int
);

/// One process's stream of records.
#[derive(Debug)]
pub struct Sender {
    token: u32,
    rank: u32,
    stream: Stream,
    /// When the rank's program was executed, on [`monotonic_us`].
    epoch_us: u64,
    next: AtomicU32,
}

/// Microseconds on the clock that all processes of a node share.
pub fn monotonic_us() -> u64 {
    clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(0, |now| Duration::from(now).as_micros() as u64)
}

impl Sender {
    /// Starts the clock.
    pub fn for_agent(token: u32, rank: u32) -> Self {
        Self { token, rank, stream: Stream::Agent, epoch_us: monotonic_us(), next: AtomicU32::new(0) }
    }

    /// A stream for an agent whose own is out of reach.
    pub(crate) fn for_faults(token: u32, rank: u32) -> Self {
        Self { stream: Stream::Fault, ..Self::for_agent(token, rank) }
    }

    /// The stream of an agent's child, or `None` when no agent started this process.
    pub fn for_child() -> Option<Self> {
        let handover = std::env::var(HANDOVER).ok()?;
        let mut fields = handover.split(':');
        Some(Self {
            token: fields.next()?.parse().ok()?,
            rank: fields.next()?.parse().ok()?,
            stream: Stream::Child,
            epoch_us: fields.next()?.parse().ok()?,
            next: AtomicU32::new(0),
        })
    }

    /// The stream of discovery's watcher, or `None` when no agent started this process.
    pub fn for_watcher() -> Option<Self> {
        Some(Self { stream: Stream::Watcher, ..Self::for_child()? })
    }

    /// Restarts the clock, just before the exec, and gives the child's value of [`HANDOVER`].
    pub fn handover(&mut self) -> String {
        self.epoch_us = monotonic_us();
        format!("{}:{}:{}", self.token, self.rank, self.epoch_us)
    }

    /// When the program was executed, on [`monotonic_us`].
    pub(crate) fn exec_us(&self) -> u64 {
        self.epoch_us
    }

    /// Microseconds from the exec to `at_us`, a reading of [`monotonic_us`].
    pub fn since_exec(&self, at_us: u64) -> u64 {
        at_us.saturating_sub(self.epoch_us)
    }

    /// Says that the rank enters `phase` now.
    pub fn enter(&self, phase: Phase) {
        self.send(&Record::Phase(phase, self.since_exec(monotonic_us())));
    }

    /// Sends a record. A failure to write is not the rank's failure: the driver counts it as lost.
    pub fn send(&self, record: &Record) {
        let number = self.next.fetch_add(1, Ordering::Relaxed);
        let lines = frame::encode(self.token, self.rank, self.stream, number, record);
        // A pipe takes a burst whole, so the reader wakes once a burst.
        for burst in lines.chunks(FRAMES_A_BURST) {
            if lines.len() > 1 {
                wait_for_stderr_drain();
            }
            let _ = io::stderr().write_all(burst.concat().as_bytes());
        }
    }

    /// Whether the launcher takes what is sent now.
    pub(crate) fn is_being_read(&self) -> bool {
        self.send(&Record::Ping);
        wait_for_stderr_drain()
    }

    /// Gives the launcher time to read what was sent: a launcher may stop reading once a rank fails.
    pub fn flush(&self) {
        wait_for_stderr_drain();
    }
}

/// Waits, for a bounded time, until stderr's pipe is empty. Anything but a pipe gets one pause. Says whether
/// the wait ended early.
fn wait_for_stderr_drain() -> bool {
    if !nix::sys::stat::fstat(io::stderr()).is_ok_and(|status| status.st_mode & libc::S_IFMT == libc::S_IFIFO) {
        sleep(PAUSE);
        return true;
    }
    for _ in 0..MAX_PAUSES {
        let mut waiting = 0;
        // SAFETY: FIONREAD writes one int, and `waiting` is one.
        let asked = unsafe { bytes_waiting(io::stderr().as_raw_fd(), &raw mut waiting) };
        if asked.is_err() || waiting <= 0 {
            return true;
        }
        sleep(PIPE_PAUSE);
    }
    false
}
