//! Notices a command's output without standing in its way.
//!
//! A file or a terminal stays the command's own, and is only looked at. A pipe cannot be looked into, so a relay
//! copies it. The relay is a process of its own, which outlives launchprobe.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::SigSet;

use crate::experiment::trial::capture::Capture;

/// The hidden command that is the relay.
pub(crate) const RELAY: &str = "relay";
/// Causes are looked for in this much of the start and of the end.
const SEARCHED: usize = 4 << 20;
/// After the command's end, a pipe that stays open and silent this long belongs to a process that it has left.
const LEFT_OPEN: Duration = Duration::from_millis(300);

enum Stream {
    /// The descriptor, and its position when the command started.
    File(i32, u64),
    Device(File),
    Relayed(Arc<Mutex<(u64, Capture)>>, JoinHandle<()>),
}

pub(super) struct Output(Vec<Stream>);

impl Output {
    /// Never fails: a stream that cannot be followed is passed on as it is.
    pub fn follow(command: &mut Command) -> Self {
        let own = [io::stdout().as_fd().try_clone_to_owned(), io::stderr().as_fd().try_clone_to_owned()];
        let [out, err] = own.map(|fd| fd.map(File::from).and_then(|file| Ok((file.metadata()?, file))).ok());
        let id = |one: &Option<(fs::Metadata, File)>| one.as_ref().map(|(meta, _)| (meta.dev(), meta.ino()));
        // One relay for both keeps their order.
        let is_shared = id(&out) == id(&err);
        let mut streams = Vec::new();
        for (number, (meta, file)) in [(1, out), (2, err)].into_iter().filter_map(|(number, it)| Some((number, it?))) {
            let kind = meta.file_type();
            if number == 2 && is_shared && !kind.is_file() {
                continue;
            } else if kind.is_file() {
                streams.push(Stream::File(number, position(number).max(if appends(&file) { meta.len() } else { 0 })));
            } else if !kind.is_fifo() && !kind.is_socket() {
                streams.push(Stream::Device(file));
            } else if let Ok((stream, [one, other])) = start_relay(file) {
                streams.push(stream);
                if number == 1 {
                    command.stdout(one);
                }
                if number == 2 || is_shared {
                    command.stderr(other);
                }
            }
        }
        Self(streams)
    }

    /// Differs once anything has been written.
    pub fn mark(&self) -> Vec<u64> {
        let mark = |stream: &Stream| match stream {
            Stream::File(number, _) => position(*number),
            Stream::Device(file) => file.metadata().map_or(0, |meta| meta.mtime().unsigned_abs()),
            Stream::Relayed(seen, _) => seen.lock().unwrap_or_else(PoisonError::into_inner).0,
        };
        self.0.iter().map(mark).collect()
    }

    /// Waits until the relays have passed on all that the command wrote.
    pub fn drain(&self) {
        let is_open = |stream: &Stream| matches!(stream, Stream::Relayed(_, reader) if !reader.is_finished());
        let (mut mark, mut changed, began) = (self.mark(), Instant::now(), Instant::now());
        while self.0.iter().any(is_open) && changed.elapsed() < LEFT_OPEN && began.elapsed() < 10 * LEFT_OPEN {
            std::thread::sleep(Duration::from_micros(200));
            if std::mem::replace(&mut mark, self.mark()) != mark {
                changed = Instant::now();
            }
        }
    }

    /// The start and the end of what was written. `None` if no stream can be read back. This can hang.
    pub fn read_back(&self) -> Option<Vec<u8>> {
        let mut files = Vec::new();
        let mut read = |stream: &Stream| match stream {
            Stream::File(number, start) => {
                let file = File::open(format!("/proc/self/fd/{number}")).ok()?;
                let meta = file.metadata().ok()?;
                files.push((meta.dev(), meta.ino()));
                (!files[..files.len() - 1].contains(&(meta.dev(), meta.ino())))
                    .then(|| ends(&file, *start, meta.len()))?
            }
            Stream::Device(_) => None,
            Stream::Relayed(seen, _) => Some(seen.lock().unwrap_or_else(PoisonError::into_inner).1.bytes()),
        };
        self.0.iter().filter_map(&mut read).reduce(|first, second| [first, second].concat())
    }
}

fn appends(file: &File) -> bool {
    fcntl(file, FcntlArg::F_GETFL).is_ok_and(|flags| flags & libc::O_APPEND != 0)
}

/// The command shares this position. Asking the file itself could wait for a write that hangs.
fn position(descriptor: i32) -> u64 {
    let info = fs::read_to_string(format!("/proc/self/fdinfo/{descriptor}")).unwrap_or_default();
    info.split_whitespace().nth(1).and_then(|position| position.parse().ok()).unwrap_or(0)
}

fn ends(file: &File, start: u64, end: u64) -> Option<Vec<u8>> {
    let mut capture = Capture::with_room(SEARCHED);
    // One byte more than is kept, so that the capture knows of the gap.
    let head = start..end.min(start + SEARCHED as u64 + 1);
    for part in [head.clone(), head.end.max(end.saturating_sub(SEARCHED as u64))..end] {
        let mut bytes = vec![0; part.end.saturating_sub(part.start) as usize];
        file.read_exact_at(&mut bytes, part.start).ok()?;
        capture.push(&bytes);
    }
    Some(capture.bytes())
}

/// Gives the stream, and two ends for the command to write to.
fn start_relay(to: File) -> io::Result<(Stream, [OwnedFd; 2])> {
    let ((from_command, for_command), (mut copies, for_copies)) = (io::pipe()?, io::pipe()?);
    let _ = fcntl(&copies, FcntlArg::F_SETPIPE_SZ(1 << 20));
    let ends = [for_command.try_clone()?.into(), for_command.into()];
    let seen = Arc::new(Mutex::new((0, Capture::with_room(SEARCHED))));
    let shared = Arc::clone(&seen);
    let reader = std::thread::Builder::new().spawn(move || {
        let mut block = vec![0; 1 << 16];
        while let Ok(length @ 1..) = copies.read(&mut block) {
            let mut seen = shared.lock().unwrap_or_else(PoisonError::into_inner);
            seen.0 += length as u64;
            seen.1.push(&block[..length]);
        }
    })?;
    let mut relay = Command::new("/proc/self/exe");
    relay.arg0("launchprobe").arg(RELAY).stdin(from_command).stdout(Stdio::from(to)).stderr(for_copies).spawn()?;
    Ok((Stream::Relayed(seen, reader), ends))
}

/// Copies standard input to standard output until either closes. Standard error gets as much of it as fits.
pub(crate) fn relay() {
    // Signals that end the job must not end its output first.
    let _ = SigSet::all().thread_block();
    let (input, output, copies) = (io::stdin(), io::stdout(), io::stderr());
    let _ = fcntl(&copies, FcntlArg::F_SETFL(OFlag::O_NONBLOCK));
    let mut block = vec![0; 1 << 16];
    while let Ok(length @ 1..) = nix::unistd::read(&input, &mut block) {
        let mut rest = &block[..length];
        while !rest.is_empty() {
            match nix::unistd::write(&output, rest) {
                Ok(written) => rest = &rest[written..],
                Err(nix::Error::EAGAIN) => {
                    _ = poll(&mut [PollFd::new(output.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE);
                }
                Err(_) => return,
            }
        }
        let _ = nix::unistd::write(&copies, &block[..length]);
    }
}
