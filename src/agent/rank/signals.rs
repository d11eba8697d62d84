//! The agent's signals: read from a queue rather than in handlers, and passed on to the program.
//!
//! A launcher that dies sends no signal, so its death counts as SIGTERM. The death shows as a stderr with no reader.
//! Watching the agent's parent would not do: the parent may be a go-between that is meant to exit.

use std::cell::Cell;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getpgid, getpgrp, getpid};

use super::group_signals::GroupSignals;
use crate::host::processes::{descendants, die_with_parent};

/// The signals with which a launcher ends a rank.
pub(crate) const ENDING: [Signal; 4] = [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP, Signal::SIGQUIT];
const OTHERS: [Signal; 8] = [
    Signal::SIGCHLD,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGCONT,
    Signal::SIGTSTP,
    Signal::SIGALRM,
    Signal::SIGABRT,
    Signal::SIGURG,
];

pub(crate) struct Signals {
    queue: SignalFd,
    inherited: SigSet,
    launcher: Cell<Launcher>,
    pub group: Option<GroupSignals>,
}

#[derive(Clone, Copy, PartialEq)]
enum Launcher {
    Listening,
    /// Gone, but [`Signals::next`] has not yet reported the SIGTERM.
    JustGone,
    Gone,
}

impl Signals {
    /// Call before any thread starts, so that no thread takes a signal.
    pub fn block() -> io::Result<Self> {
        let taken: SigSet = ENDING.into_iter().chain(OTHERS).collect();
        let inherited = taken.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let queue = SignalFd::with_flags(&taken, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        Ok(Self { queue, inherited, launcher: Cell::new(Launcher::Listening), group: GroupSignals::start() })
    }

    /// Gives the program the agent's inherited mask, and makes the program die with the agent.
    pub fn prepare(&self, command: &mut Command) {
        let (inherited, agent) = (self.inherited, getpid());
        die_with_parent(command, Signal::SIGKILL);
        let in_child = move || {
            // Under Yama, the sampler may attach only as a descendant of a named tracer. The
            // node's other ranks gain nothing by it, and without Yama it fails harmlessly.
            // SAFETY: PR_SET_PTRACER takes a number, and touches no memory.
            unsafe { libc::prctl(libc::PR_SET_PTRACER, agent.as_raw() as libc::c_ulong) };
            Ok(inherited.thread_set_mask()?)
        };
        // SAFETY: `in_child` makes only async-signal-safe calls, and allocates nothing.
        unsafe { command.pre_exec(in_child) };
    }

    /// Waits up to `limit` for a signal or for `other`, and says whether `other` can be read.
    pub fn wait(&self, other: Option<BorrowedFd>, limit: Duration) -> bool {
        let (stderr, queue) = (io::stderr(), self.queue.as_fd());
        let is_listening = self.launcher.get() == Launcher::Listening;
        // A hang-up is reported without being asked for, and again on every call.
        let hang_up = is_listening.then(|| PollFd::new(stderr.as_fd(), PollFlags::empty()));
        let readable = other.into_iter().chain([queue]).map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let mut fds: Vec<_> = readable.chain(hang_up).collect();
        let _ = poll(&mut fds, PollTimeout::try_from(limit.as_micros().div_ceil(1000)).unwrap_or(PollTimeout::MAX));
        let is_ready = |fd: Option<&PollFd>| fd.is_some_and(|fd| fd.any().unwrap_or(true));
        if is_listening && is_ready(fds.last()) {
            self.launcher.set(Launcher::JustGone);
        }
        other.is_some() && is_ready(fds.first())
    }

    /// Takes waiting signals up to the first that ends the rank, and returns whether such a signal came.
    pub fn ask_to_end(&self) -> bool {
        std::iter::from_fn(|| self.next()).any(|(_, ends)| ends)
    }

    pub fn is_launcher_gone(&self) -> bool {
        self.launcher.get() != Launcher::Listening
    }

    /// For a signal that [`Signals::next`] has just given: tells whether a process has had that signal already.
    pub fn receivers(&self, signal: Signal) -> impl Fn(Pid) -> bool + use<> {
        let went_to_group = self.group.as_ref().is_some_and(|group| group.includes(signal));
        move |pid| went_to_group && getpgid(Some(pid)) == Ok(getpgrp())
    }

    /// The next signal, and whether it asks the rank to end. One that the program has sent to its own group does not.
    pub fn next(&self) -> Option<(Signal, bool)> {
        if self.launcher.get() == Launcher::JustGone {
            self.launcher.set(Launcher::Gone);
            return Some((Signal::SIGTERM, true));
        }
        let info = self.queue.read_signal().ok()??;
        let (signal, sender) =
            (Signal::try_from(info.ssi_signo.cast_signed()).ok()?, Pid::from_raw(info.ssi_pid.cast_signed()));
        let is_programs = || getpgid(Some(sender)) == Ok(getpgrp()) && descendants(getpid()).contains(&sender);
        Some((signal, ENDING.contains(&signal) && !is_programs()))
    }
}
