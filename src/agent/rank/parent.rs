//! The agent as a program's parent: starts it, passes signals on, holds its deadline, and reports.

use std::io;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::instruments::Instruments;
use super::place::Place;
use super::signals::Signals;
use super::surroundings;
use crate::agent::shared_parent::{self, SharedParent};
use crate::host::node_name;
use crate::host::processes::{GRACE, ProcessTree};
use crate::launch::{self, Ending};
use crate::model::environment::Environment;
use crate::model::exit::{Exit, Status, StoppedBy};
use crate::model::launcher::LauncherKind;
use crate::model::phase::Phase;
use crate::model::text::OsText;
use crate::protocol::order::{COMMAND, IN_VARIABLE, Order, Program, Task, Tracing, VARIABLE};
use crate::protocol::record::Record;
use crate::protocol::sender::{HANDOVER, Sender, monotonic_us};
use crate::stage::NoteTaker;

/// What a shell gives for a command that it cannot execute.
pub(crate) const NOT_STARTED: Status = Status::Code(127);
/// What `timeout` gives.
const TIMED_OUT: Status = Status::Code(124);
/// A frozen rank waits this long for the others' deadlines: its death would change where they are.
const LINGER: Duration = Duration::from_secs(3);
/// A launcher may kill a rank a second after asking it to end, so the agent reports before then.
const BEFORE_REPORT: Duration = Duration::from_millis(300);
/// The agent wakes this often, so that a long gap shows that it was stopped.
const TICK: Duration = Duration::from_millis(250);
const SUSPENSION: Duration = Duration::from_secs(1);

/// Runs a rank's program, and gives the status with which the agent should end.
pub(crate) fn run(
    order: &Order,
    program: &Program,
    place: Place,
    mut env: Environment,
    mut sender: Sender,
) -> Result<Status> {
    let signals = Signals::block().context("the agent cannot take its signals")?;
    program.env.iter().for_each(|edit| env.apply(edit));
    let shared = shared_parent::is_needed(&program.wrap, &env).then(|| SharedParent::find(order, place.local_size));
    let (shared_parent, proxy) = shared.transpose()?.unzip();
    let tree = ProcessTree::adopt().sparing(signals.group.as_ref().map(|group| group.pid));
    sender.send(&Record::Start(node_name()));
    sender.send(&Record::Binding(surroundings::binding(&env)));
    if let Some(cache) = (place.rank == 0).then(|| surroundings::file_cache(&env)).flatten() {
        sender.send(&Record::FileCache(cache.into()));
    }

    let ending = launch::describe(order.launcher).ending;
    let may_be_step = ending == Ending::SlurmStep || order.launcher == LauncherKind::Torchrun;
    if let Some(step) = launch::step_of(&env).filter(|_| may_be_step && place.local_rank == 0) {
        sender.send(&Record::Step(step));
    }
    let mut command = command_for(order, program, place, proxy, &mut env)?;
    signals.prepare(&mut command);
    let instruments = Instruments::attach(order, program, place, &mut command, &mut env, &sender);
    if program.built_in {
        sender.send(&Record::Phase(Phase::Loading, 0));
    }
    env.set(HANDOVER, sender.handover());
    let child = match command.env_clear().envs(&env.0).spawn() {
        Ok(child) => child,
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
            bail!("it cannot start a process: {error}. Raise `ulimit -u`, or launch fewer ranks a node")
        }
        Err(error) => {
            let name = program.words().next().cloned().unwrap_or_default();
            let what =
                if program.cwd.path().is_dir() { format!("execute {name}") } else { format!("enter {}", program.cwd) };
            sender.send(&Record::NotStarted(format!("cannot {what}: {error}")));
            return Ok(NOT_STARTED);
        }
    };
    // It holds the program's ends of the instruments' pipes.
    drop(command);
    let pid = shared_parent.and_then(SharedParent::pid).unwrap_or(Pid::from_raw(child.id().cast_signed()));
    let notes = program.safeguards.run.clone().map(|(run, began)| NoteTaker::start(run, began, place.local_rank == 0));
    let parent = Parent { child, pid, signals, tree, instruments, sender, notes, ending, signalled: None };
    Ok(parent.see_out(order.deadline, program.overtime))
}

fn command_for(
    order: &Order,
    program: &Program,
    place: Place,
    proxy: Option<Command>,
    env: &mut Environment,
) -> Result<Command> {
    let argv: Vec<OsText> = program.words().cloned().collect();
    let mut command;
    if let Some(proxy) = proxy {
        // It cannot be watched, since a watcher would be its parent.
        command = proxy;
        command.args(argv);
    } else if program.discover && (place.is_sampled() || program.safeguards.saving.is_some()) {
        command = Command::new(std::env::current_exe().context("the agent cannot find its own executable")?);
        let saving = program.safeguards.saving.clone();
        let tracing = Tracing { argv, wrap: program.wrap.len(), reads: place.is_sampled(), saving };
        env.set(VARIABLE, Order { task: Task::TraceFiles(Box::new(tracing)), ..order.clone() }.encode()?);
        command.args([COMMAND, IN_VARIABLE]);
    } else {
        let (executable, args): (&OsText, _) = argv.split_first().context("the order names no program")?;
        command = Command::new(executable);
        command.args(args);
    }
    command.current_dir(program.cwd.path());
    Ok(command)
}

struct Parent<'a> {
    child: Child,
    pid: Pid,
    signals: Signals,
    tree: ProcessTree,
    instruments: Instruments<'a>,
    sender: Sender,
    notes: Option<NoteTaker>,
    ending: Ending,
    /// When the launcher asked the rank to end.
    signalled: Option<Instant>,
}

impl Parent<'_> {
    fn see_out(mut self, deadline: Duration, overtime: Duration) -> Status {
        let mut status = self.wait(deadline, overtime);
        let at_us = self.sender.since_exec(monotonic_us());
        let stopped_by = match (self.signalled, status) {
            (Some(_), _) => Some(StoppedBy::Launcher),
            (None, None) => Some(StoppedBy::Deadline),
            (None, Some(_)) => None,
        };
        let exit = Exit { at_us, status: status.unwrap_or(Status::Signal(libc::SIGKILL)), stopped_by };
        if stopped_by == Some(StoppedBy::Deadline) {
            self.instruments.report_stuck(self.pid, &self.sender);
            self.tree.signal(Signal::SIGSTOP);
        }
        self.instruments.finish(&exit, &self.sender);
        if let Some(signalled) = self.signalled {
            status = status.or_else(|| self.wait_until(signalled + GRACE, GRACE));
            self.tree.end_by(signalled + GRACE);
        }
        self.sender.send(&Record::Done);
        if stopped_by == Some(StoppedBy::Deadline)
            || self.signalled.is_some() && matches!(self.ending, Ending::SignalTwice | Ending::SlurmStep)
        {
            linger(&self.signals);
        }
        // After a clean end, a helper that it left may serve the node's other ranks.
        if exit.status != Status::Code(0) {
            self.tree.end();
        } else if let Some(notes) = self.notes.filter(|_| self.signalled.is_none()) {
            notes.withdraw();
        }
        status.unwrap_or(TIMED_OUT)
    }

    /// Progress in the last third of the deadline tells a slow rank from a hung one. Overtime comes in
    /// such thirds too, so that all agents look at the same moments.
    fn wait(&mut self, deadline: Duration, overtime: Duration) -> Option<Status> {
        let (end, third) = (Instant::now() + deadline, deadline / 3);
        let mut until = end - third;
        loop {
            if let Some(status) = self.wait_until(until, BEFORE_REPORT) {
                return Some(status);
            }
            let has_time = until < end || until < end + overtime && self.instruments.workload_advanced();
            if !has_time || self.signalled.is_some() {
                return None;
            }
            self.instruments.mark_progress(self.pid);
            until += third;
        }
    }

    /// The program's status, unless `deadline`, or the end of `grace` after a signal, comes first.
    fn wait_until(&mut self, deadline: Instant, grace: Duration) -> Option<Status> {
        let mut last_look = Instant::now();
        loop {
            let gap = std::mem::replace(&mut last_look, Instant::now()).elapsed();
            let status = self.child.try_wait().ok().flatten();
            // After the wait: a launcher signals the whole process group, and the program can be first to act.
            while let Some((signal, ends)) = self.signals.next() {
                match signal {
                    Signal::SIGCHLD => continue,
                    Signal::SIGCONT if gap > SUSPENSION => self.sender.send(&Record::Suspended),
                    // The launcher also opens its teardown with this signal, and reads nothing then.
                    Signal::SIGCONT if self.ending == Ending::ReportFirst && self.sender.is_being_read() => {
                        self.instruments.report_early(&self.sender);
                    }
                    _ => {}
                }
                let has_had_it = self.signals.receivers(signal);
                if status.is_none() && !has_had_it(self.pid) {
                    let _ = kill(self.pid, signal);
                }
                if ends && self.signalled.is_none() {
                    self.signalled = Some(Instant::now());
                    // A shell runs its trap only once its command has ended. A proxy must outlive the program.
                    if self.pid.as_raw() == self.child.id().cast_signed() {
                        self.tree.ask_to_end(signal, |pid| pid == self.pid || has_had_it(pid));
                    }
                }
            }
            if let Some(status) = status.or_else(|| self.child.try_wait().ok().flatten()) {
                return Some(status.into());
            }
            self.tree.reap_all_but(Pid::from_raw(self.child.id().cast_signed()));
            let next_look = self.instruments.look(self.pid, &self.sender);
            let left = self.signalled.map_or(deadline, |at| at + grace).checked_duration_since(Instant::now())?;
            self.signals.wait(self.instruments.fd(), left.min(next_look).min(TICK));
        }
    }
}

/// Waits for the launcher to end the launch, as it does once the driver has heard from every rank.
fn linger(signals: &Signals) {
    let until = Instant::now() + LINGER;
    while let Some(left) = until.checked_duration_since(Instant::now()).filter(|_| !signals.is_launcher_gone()) {
        signals.wait(None, left);
        if signals.ask_to_end() {
            return;
        }
    }
}
