//! One use of the launcher, which starts an agent a rank.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::launched::{Launched, Stop};
use super::listener::{Limits, Listener};
use super::rank_records::RankRecords;
use crate::experiment::placement::nodes::Nodes;
use crate::experiment::plan::patterns::Patterns;
use crate::experiment::plan::site::Site;
use crate::experiment::plan::software::SoftwareStack;
use crate::launch::supervise::{Ended, supervise};
use crate::launch::{self, CommandLine};
use crate::model::launcher::LauncherKind;
use crate::model::shape::Shape;
use crate::model::text::counted;
use crate::protocol::node_task::free_port;
use crate::protocol::order::{self, Order, Task};

/// A scheduler that is busy refuses a step, and often takes the next.
const ATTEMPTS: u32 = 3;
const FOR_A_PORT: Duration = Duration::from_secs(20);
const BETWEEN_ATTEMPTS: Duration = Duration::from_secs(if cfg!(test) { 0 } else { 2 });

/// Runs a launcher's command. Tests put a script in the place of the processes.
pub(crate) trait Supervisor: std::fmt::Debug + Send + Sync {
    /// `order` is the one that `command` carries.
    fn run(&self, command: Command, order: &Order, listener: &mut Listener) -> io::Result<Ended>;
}

#[derive(Debug)]
pub(crate) struct Processes;

impl Supervisor for Processes {
    fn run(&self, command: Command, _: &Order, listener: &mut Listener) -> io::Result<Ended> {
        supervise(command, listener)
    }
}

/// A launch that is about to be made.
#[derive(Clone, Debug)]
pub struct LaunchRequest<'a> {
    /// Its surroundings.
    pub site: &'a Site,
    /// Whose launcher and variables it uses.
    pub stack: &'a SoftwareStack,
    /// Its size.
    pub shape: &'a Shape,
    /// Whether it gets the user's launcher arguments.
    pub kind: launch::LaunchPurpose,
    /// What each agent does.
    pub task: Task,
    /// How long each agent has.
    pub deadline: Duration,
    /// More variables for the launcher.
    pub env: Vec<(String, String)>,
    /// The launcher's input.
    pub stdin: Option<&'a Path>,
    /// What ends it by its output.
    pub patterns: Option<&'a Patterns>,
    /// Whether Ctrl-C and the end of the budget end it. Clean-up must go on.
    pub interruptible: bool,
    /// Set once what the agents wait for has failed.
    pub is_in_vain: Option<&'a AtomicBool>,
}

impl<'a> LaunchRequest<'a> {
    /// A step with no input, no patterns and no variables of its own.
    pub fn new(
        site: &'a Site,
        stack: &'a SoftwareStack,
        shape: &'a Shape,
        kind: launch::LaunchPurpose,
        task: Task,
        deadline: Duration,
    ) -> Self {
        Self {
            site,
            stack,
            shape,
            kind,
            task,
            deadline,
            env: Vec::new(),
            stdin: None,
            patterns: None,
            interruptible: true,
            is_in_vain: None,
        }
    }

    /// Gives the launcher the variables of a `--try`, since its half of MPI reads them too. The
    /// loader's would change the launcher itself.
    pub fn trying(self, variables: &[(String, String)]) -> Self {
        let for_launcher = |(name, _): &&(String, String)| !name.starts_with("LD_") && name != "PATH";
        Self { env: variables.iter().filter(for_launcher).cloned().collect(), ..self }
    }

    /// The deadline and any overtime, which agents grant a third of a deadline at a time.
    fn longest(&self) -> Duration {
        match &self.task {
            Task::Run(program) if !program.overtime.is_zero() => self.deadline + program.overtime + self.deadline / 3,
            _ => self.deadline,
        }
    }

    fn order(&self, token: u32) -> Order {
        Order {
            token,
            launcher: self.stack.launcher.kind_in(self.kind),
            ranks: self.shape.ranks,
            per_node: self.shape.per_node,
            deadline: self.deadline,
            task: self.task.clone(),
        }
    }

    /// What is executed.
    pub fn command_line(&self, token: u32) -> Result<CommandLine> {
        self.command_line_at(token, 0)
    }

    /// A port that is free on the first node, where several torchruns need one to meet at.
    fn free_port(&self) -> Result<u16> {
        if self.stack.launcher.kind_in(self.kind) != LauncherKind::Torchrun || self.shape.nodes() == 1 {
            return Ok(0);
        }
        let first = Shape { ranks: 1, per_node: 1, hosts: self.shape.hosts.iter().take(1).cloned().collect() };
        let reply = Nodes { site: self.site, stack: self.stack, shape: &first }.query(free_port(), FOR_A_PORT)?.pop();
        reply.map_or(Ok(0), |(node, port)| port.with_context(|| format!("cannot find a free port on {node}")))
    }

    fn command_line_at(&self, token: u32, port: u16) -> Result<CommandLine> {
        let order = self.order(token);
        let (has_secret, encoded) = (self.site.secrets.is_in(&order), order.encode()?);
        let argument = if has_secret { order::IN_VARIABLE } else { &encoded };
        let agent: [OsString; 3] = [self.site.exe.clone().into(), order::COMMAND.into(), argument.into()];
        let mut line = self.stack.launcher.command_at(self.shape, self.kind, &agent, port);
        line.env.extend(self.env.iter().cloned().chain(has_secret.then(|| (order::VARIABLE.into(), encoded))));
        Ok(line)
    }

    /// A launcher enters its working directory on every node, so it is kept out of one that the
    /// step does not need, and that may hang there.
    fn launchers_dir(&self) -> Option<&Path> {
        let dir = match &self.task {
            Task::NodeTask(_) => Path::new("/"),
            Task::Run(program) if !self.shape.hosts.is_empty() => program.cwd.path(),
            _ => return None,
        };
        (dir != self.site.cwd && !self.stack.launcher.needs_cwd()).then_some(dir)
    }

    /// Launches it, and waits.
    pub fn run(&self) -> Result<Launched> {
        let token = fastrand::u32(..);
        let mut command = command(self.stack, &self.command_line_at(token, self.free_port()?)?)?;
        command.stdin(match self.stdin {
            Some(path) => File::open(path).with_context(|| format!("cannot read --stdin {}", path.display()))?.into(),
            None => Stdio::null(),
        });
        if let Some(dir) = self.launchers_dir() {
            command.current_dir(dir).env("PWD", dir);
        }
        let Self { site, deadline, patterns, interruptible, is_in_vain, .. } = *self;
        let is_trial = matches!(self.task, Task::Run(_));
        let ending = match launch::describe(self.stack.launcher.kind()).ending {
            ending if is_trial || ending == launch::Ending::FluxJob => ending,
            _ => launch::Ending::Signal,
        };
        let (longest, launcher) = (self.longest(), self.stack.launcher.file());
        let limits = Limits { site, deadline, longest, patterns, interruptible, is_in_vain, ending, launcher };
        let detail_ranks = if let Task::Run(program) = &self.task { program.detail_ranks } else { 0 };
        let mut listener =
            Listener::new(token, RankRecords::new(self.shape.ranks).with_detail_of(detail_ranks), limits);
        let ended = site
            .supervisor
            .run(command, &self.order(token), &mut listener)
            .with_context(|| format!("cannot run the launcher, {}", self.stack.launcher))?;
        Ok(listener.finish(ended))
    }

    /// As [`LaunchRequest::run`], and again if the scheduler refuses the step. `on_refusal` is told of each new attempt.
    pub(crate) fn run_once_granted(&self, on_refusal: impl Fn(&str)) -> Result<Launched> {
        let mut attempt = 1;
        loop {
            let (launched, is_trial) = (self.run()?, matches!(self.task, Task::Run(_)));
            // With a launcher that does not queue in silence, or whose variables were changed, silence is a hang.
            let is_queued = is_trial
                && launched.tally.started == 0
                && launched.stop == Some(Stop::Deadline)
                && self.site.allocation.is_some()
                && self.env.is_empty()
                && launch::describe(self.stack.launcher.kind()).queues_silently;
            let is_halted = matches!(launched.stop, Some(Stop::Cancelled | Stop::OutOfTime));
            let refusal = launched.refusal(self.stack).or(is_queued.then(|| "no rank started in time".into()));
            let Some(reason) = refusal.filter(|_| !is_halted) else { return Ok(launched) };
            // Only a trial is worth a second wait for its whole deadline.
            ensure!(
                attempt < ATTEMPTS && (is_trial || launched.stop.is_none()),
                "the scheduler refused the step {}: {reason}. Check the size and --launcher-args against the allocation",
                counted(attempt, "time")
            );
            on_refusal(&reason);
            attempt += 1;
            std::thread::sleep(BETWEEN_ATTEMPTS);
        }
    }
}

/// A command line, in a stack's environment.
pub(crate) fn command(stack: &SoftwareStack, line: &CommandLine) -> Result<Command> {
    let (program, args) = line.argv.split_first().context("the launcher's command line is empty")?;
    let mut command = Command::new(program);
    command.args(args).env_clear().envs(&stack.env.0).envs(line.env.iter().cloned());
    Ok(command)
}
