//! launchprobe's own launcher, which forks the ranks on this machine.

use std::ffi::OsString;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill, raise};
use nix::unistd::Pid;
use signal_hook::consts::{SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::{Description, Ending, RankVariables};
use crate::host::processes::die_with_parent;
use crate::launch::line::LineRequest;
use crate::model::launcher::LauncherKind;

const RANK: &str = "LAUNCHPROBE_LOCAL_RANK";
const SIZE: &str = "LAUNCHPROBE_LOCAL_SIZE";
/// Between SIGTERM and SIGKILL: time for an agent to say where its rank was.
const GRACE: Duration = Duration::from_secs(5);

pub(crate) const RANKS: RankVariables = [RANK, RANK, SIZE];

pub(crate) const LAUNCHER: Description = Description {
    kind: LauncherKind::Local,
    label: "local",
    names: &[],
    version_signs: &[],
    families: &[],
    scheduler: None,
    rank_variables: &[RANKS],
    size_and_parents: ("", &[]),
    arguments,
    env_syntax: ("env {}", "{name}={value}"),
    refusals: &[],
    node_refusals: &[],
    queues_silently: false,
    ending: Ending::Signal,
};

fn arguments(request: &LineRequest) -> Vec<OsString> {
    request.before_command(vec!["local".into(), "-n".into(), request.shape.ranks.to_string(), "--".into()])
}

/// Runs `ranks` copies of `argv`, and ends the rest when one fails. Gives the exit code.
pub fn run_locally(ranks: u32, argv: &[OsString]) -> Result<u8> {
    let (program, args) = argv.split_first().context("no program was given")?;
    let mut signals = Signals::new([SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGALRM])?;
    let mut running = Vec::new();
    for rank in 0..ranks {
        let mut command = Command::new(program);
        command.args(args).env(RANK, rank.to_string()).env(SIZE, ranks.to_string());
        command.stdin(if rank == 0 { Stdio::inherit() } else { Stdio::null() });
        // As real launchers do. A rank that signals its group must not reach the others.
        die_with_parent(command.process_group(0), Signal::SIGTERM);
        running.push(command.spawn().with_context(|| format!("cannot start rank {rank}, {}", program.display()))?);
    }
    let mut failure = None;
    while !running.is_empty() {
        let had_failed = failure.is_some();
        for signal in signals.wait() {
            match signal {
                SIGCHLD => {}
                SIGALRM => signal_all(&running, Signal::SIGKILL),
                _ => failure = failure.or(Some(128 + signal)),
            }
        }
        running.retain_mut(|child| {
            let Ok(Some(status)) = child.try_wait() else { return true };
            failure = failure.or(status.code().filter(|&code| code != 0)).or(status.signal().map(|n| 128 + n));
            false
        });
        if failure.is_some() && !had_failed {
            signal_all(&running, Signal::SIGTERM);
            thread::Builder::new().spawn(|| {
                thread::sleep(GRACE);
                raise(Signal::SIGALRM)
            })?;
        }
    }
    Ok(failure.map_or(0, |code| code as u8))
}

fn signal_all(children: &[Child], signal: Signal) {
    for child in children {
        let _ = kill(Pid::from_raw(child.id().cast_signed()), signal);
    }
}
