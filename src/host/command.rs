//! Runs a command that is no launch, under a deadline.

use std::collections::VecDeque;
use std::io::{self, PipeReader, Read};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::deadline;
use super::processes::die_with_parent;
use crate::model::exit::Status;

/// Only the end of a longer output is kept.
const MAX_OUTPUT: usize = 4 << 20;
/// How long a command gets to act on each of SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_millis(500);
const TICK_MS: u8 = 20;

/// Which of a command's streams are collected.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Collect {
    /// Standard output and error, together. The command gets no input.
    Both,
    /// Standard error. The caller has set the other two.
    Errors,
}

/// A command that has ended, or was ended.
pub(crate) struct Finished {
    /// `None` if the command was ended at its deadline, or on request.
    pub status: Option<Status>,
    pub output: Vec<u8>,
}

impl Finished {
    pub fn succeeded(&self) -> bool {
        self.status == Some(Status::Code(0))
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.output).into_owned()
    }
}

/// Runs `command` until it ends, `limit` or the run's budget is used up, or `should_stop` says so.
pub(crate) fn run(
    mut command: Command,
    collect: Collect,
    limit: Duration,
    mut should_stop: impl FnMut() -> bool,
) -> io::Result<Finished> {
    let (reader, writer) = io::pipe()?;
    if collect == Collect::Both {
        command.stdin(Stdio::null()).stdout(writer.try_clone()?);
    }
    let (started, limit) = (Instant::now(), deadline::within_budget(limit));
    die_with_parent(&mut command, Signal::SIGKILL);
    // A caller that takes its signals from a queue has them blocked.
    // SAFETY: setting the mask is async-signal-safe, and allocates nothing.
    unsafe { command.pre_exec(|| Ok(nix::sys::signal::SigSet::empty().thread_set_mask()?)) };
    let child = command.stderr(writer).process_group(0).spawn()?;
    // The command holds the child's ends of the pipes.
    drop(command);
    let group = Pid::from_raw(child.id().cast_signed());
    let mut running = Running { child, pipe: Some(reader), output: VecDeque::new() };
    let status = running.wait(|| started.elapsed() >= limit || should_stop());
    if status.is_none() {
        // On a hung filesystem the command may never die, so neither wait is without end.
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            let signalled = Instant::now();
            if killpg(group, signal).is_err() || running.wait(|| signalled.elapsed() >= GRACE).is_some() {
                break;
            }
        }
    }
    if let Some(mut pipe) = running.pipe {
        // A daemon that the command has started would die of writing to a closed pipe.
        let _ = std::thread::Builder::new().spawn(move || io::copy(&mut pipe, &mut io::sink()));
    }
    Ok(Finished { status, output: running.output.into() })
}

struct Running {
    child: Child,
    pipe: Option<PipeReader>,
    output: VecDeque<u8>,
}

impl Running {
    /// The end of the pipe is not waited for, since a daemon that the command started may hold it.
    fn wait(&mut self, mut gives_up: impl FnMut() -> bool) -> Option<Status> {
        loop {
            if let Some(status) = self.child.try_wait().ok()? {
                while self.read_block(0) && !gives_up() {}
                return Some(status.into());
            }
            if gives_up() {
                return None;
            }
            self.read_block(TICK_MS);
        }
    }

    /// Says whether any output came within `wait_ms`.
    fn read_block(&mut self, wait_ms: u8) -> bool {
        let Some(pipe) = &mut self.pipe else {
            // A command closes its output just before it exits.
            std::thread::sleep(Duration::from_micros(200));
            return false;
        };
        if poll(&mut [PollFd::new(pipe.as_fd(), PollFlags::POLLIN)], wait_ms).unwrap_or(0) == 0 {
            return false;
        }
        let mut block = [0; 1 << 16];
        let length = pipe.read(&mut block).unwrap_or(0);
        self.pipe.take_if(|_| length == 0);
        self.output.extend(&block[..length]);
        self.output.drain(..self.output.len().saturating_sub(MAX_OUTPUT));
        length > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(lines: &str, limit: Duration) -> Finished {
        let mut command = Command::new("sh");
        command.args(["-c", lines]);
        run(command, Collect::Both, limit, || false).unwrap()
    }

    #[test]
    fn gives_both_streams_and_the_status() {
        let finished = shell("echo out; echo err >&2; exit 3", Duration::from_secs(60));
        assert_eq!((finished.status, &*finished.text()), (Some(Status::Code(3)), "out\nerr\n"));
    }

    #[test]
    fn ends_a_command_that_ignores_sigterm_or_prints_without_end() {
        for lines in ["trap '' TERM; sleep 600", "yes"] {
            let finished = shell(lines, Duration::from_millis(100));
            assert!(finished.status.is_none() && finished.output.len() <= MAX_OUTPUT, "{lines}");
        }
    }
}
