//! `watch` as the command's parent: it passes signals on, and ends as the command did. All else is the monitor's work,
//! on a thread that may fail or hang.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill};
use nix::unistd::{Pid, getpgid, getpgrp};

use super::monitor::{Monitor, Options};
use super::output::Output;
use crate::agent::rank::group_signals::GroupSignals;
use crate::model::exit::Status;
use crate::model::text::shell_word;

const PASSED_ON: [Signal; 11] = [
    Signal::SIGTERM,
    Signal::SIGINT,
    Signal::SIGHUP,
    Signal::SIGQUIT,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
    Signal::SIGABRT,
    Signal::SIGURG,
    Signal::SIGXCPU,
    Signal::SIGCONT,
];
/// How long the end of a job waits for the monitor, if that has something to store.
const FOR_THE_RECORD: Duration = Duration::from_secs(10);

/// Runs `argv` once, and gives the status with which to end.
pub(crate) fn watch(argv: Vec<OsString>, options: Options) -> Status {
    let Some((program, args)) = argv.split_first() else { return Status::Code(127) };
    let taken: SigSet = PASSED_ON.into_iter().chain([Signal::SIGCHLD, Signal::SIGXFSZ]).collect();
    let inherited = taken.thread_swap_mask(SigmaskHow::SIG_BLOCK).unwrap_or(SigSet::empty());
    let (group, say) = (GroupSignals::start(), options.say);

    let mut command = Command::new(program);
    // With this closure the command is started by execvp, which runs a script that has no #! line as a shell would.
    // SAFETY: setting the mask is async-signal-safe, and allocates nothing.
    unsafe { command.args(args).pre_exec(move || io::Result::Ok(inherited.thread_set_mask()?)) };
    let (output, began) = (Arc::new(Output::follow(&mut command)), Instant::now());
    let mut child = match command.spawn() {
        Ok(child) => child,
        Err(error) => {
            let name = shell_word(program);
            say(&format!(
                "Cannot run {name}: {error}. Check its path, or put its interpreter before it, as in 'bash {name}'."
            ));
            return Status::Code(if error.kind() == ErrorKind::NotFound { 127 } else { 126 });
        }
    };
    // It holds the command's ends of the relays' pipes.
    drop(command);
    let pid = Pid::from_raw(child.id().cast_signed());

    let ((tell_end, ended), (tell_done, done)) = (mpsc::channel(), mpsc::channel::<()>());
    let monitor = Monitor::new(argv, options, pid, began, Arc::clone(&output));
    let has_work = monitor.has_work();
    let _ = std::thread::Builder::new().spawn(move || {
        monitor.run(&ended);
        drop(tell_done);
    });
    let status = loop {
        if let Some(ended) = child.try_wait().transpose() {
            break ended.map_or(Status::Code(1), Status::from);
        }
        let Some(signal) = taken.wait().ok().filter(|signal| PASSED_ON.contains(signal)) else { continue };
        let has_had_it =
            group.as_ref().is_some_and(|group| group.includes(signal)) && getpgid(Some(pid)) == Ok(getpgrp());
        if !has_had_it {
            let _ = kill(pid, signal);
        }
    };
    output.drain();
    if tell_end.send(status).is_ok() && (status != Status::Code(0) || has_work()) {
        let _ = done.recv_timeout(FOR_THE_RECORD);
    }
    status
}
