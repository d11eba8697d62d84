//! Has every node of a job sample its ranks, and merges the answers.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::io::{BufRead, BufReader, Seek};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use procfs::process::Process;
use procfs::{Current, Uptime};
use rustix::fs::{MemfdFlags, memfd_create};

use crate::analysis::stacks::merge;
use crate::experiment::placement::nodes::reaches_others;
use crate::experiment::trial::capture::Capture;
use crate::host::ask::ask;
use crate::host::command::{self, Collect};
use crate::launch::{Allocation, Choice, CommandLine, LaunchPurpose, Launcher, Scheduler};
use crate::model::environment::Environment;
use crate::model::hostlist::short_name;
use crate::model::launcher::LauncherKind;
use crate::model::shape::Shape;
use crate::model::snapshot::{NodeSample, Snapshot};
use crate::protocol::frame::{Line, Reader};
use crate::protocol::record::Record;
use crate::protocol::sample_request::{COMMAND, SampleRequest, Scope};

/// Slurm takes 10 s to give up on a dead node.
const DEADLINE: Duration = Duration::from_secs(30);
const FOR_EACH_NODE: Duration = Duration::from_millis(10);
/// A rank is named only if it is still in the same place this much later.
const BEFORE_SECOND_LOOK: Duration = Duration::from_millis(200);

/// A running job, and the way to its nodes.
pub(crate) struct Job {
    env: Environment,
    allocation: Option<Allocation>,
    /// The process below which its ranks on this node lie.
    root: Option<i32>,
    /// When that process started.
    began: Option<Instant>,
    /// A Flux job that launchprobe is not inside.
    flux_id: Option<String>,
}

/// What the nodes said: each launch's samples, and the nodes that said nothing.
#[derive(Default)]
struct Answers {
    launches: BTreeMap<String, Vec<NodeSample>>,
    silent: Vec<String>,
    is_complete: bool,
}

impl Job {
    /// The job that launchprobe runs in, as far as it descends from `root`.
    pub fn here(root: Option<(i32, Instant)>) -> Result<Self> {
        let (env, (root, began)) = (Environment::current(), root.unzip());
        let allocation = Allocation::detect(&env).or_else(|error| root.map(|_| None).ok_or(error))?;
        ensure!(
            allocation.is_some() || root.is_some(),
            "this is not inside a job. Name one with --job, or its launcher with --pid"
        );
        Ok(Self { env, allocation, root, began, flux_id: None })
    }

    /// The launch of one of the user's processes, which may be in another job than launchprobe is.
    pub fn of_process(pid: i32) -> Result<Self> {
        let gone = || format!("there is no process {pid} on this node. Run this on the node of the job's launcher");
        let process = Process::new(pid).ok().with_context(gone)?;
        let (owner, stat) = (process.status().ok().with_context(gone)?.ruid, process.stat().ok().with_context(gone)?);
        ensure!(owner == nix::unistd::getuid().as_raw(), "process {pid} is another user's. Run this as its owner");
        let env: Environment = process.environ().map_or(Environment::current(), |all| all.into_iter().collect());
        let age = Uptime::current()?.uptime - stat.starttime as f64 / procfs::ticks_per_second() as f64;
        let began = Instant::now().checked_sub(Duration::try_from_secs_f64(age).unwrap_or_default());
        Ok(Self { allocation: Allocation::detect(&env).ok().flatten(), env, root: Some(pid), began, flux_id: None })
    }

    /// A Slurm or Flux job, from anywhere.
    pub fn of_id(id: &str) -> Result<Self> {
        ensure!(!id.starts_with('-'), "{id} is no job id. Give the one that squeue or flux jobs lists");
        let mut env = Environment::current();
        // Those of a job that this shell is in would shape the step.
        env.0.retain(|name, _| !name.as_encoded_bytes().starts_with(b"SLURM_") || name == "SLURM_CONF");
        let of_slurm = ask("squeue", &["--noheader", "--jobs", id, "--format", "%A %U %T"], &env).unwrap_or_default();
        let user = nix::unistd::getuid().to_string();
        let check = |owner: &str, is_running: bool, state: &str| {
            ensure!(owner == user, "job {id} is another user's. Run this as its owner");
            ensure!(is_running, "job {id} is not running: it is {state}");
            Ok(())
        };
        if let [number, owner, state, ..] = of_slurm.split_whitespace().collect::<Vec<_>>()[..] {
            check(owner, state == "RUNNING", state)?;
            env.0.retain(|name, _| name != "FLUX_URI");
            env.set("SLURM_JOB_ID", number);
            return Ok(Self { allocation: Allocation::detect(&env)?, env, root: None, began: None, flux_id: None });
        }
        let of_flux = ask("flux", &["jobs", "--no-header", "--format={id} {userid} {state} {nodelist}", id], &env);
        let [flux_id, owner, state, nodes] =
            of_flux.as_deref().unwrap_or_default().split_whitespace().collect::<Vec<_>>()[..]
        else {
            bail!("neither squeue nor flux jobs shows a running job {id}. Check the id, or give the launcher's --pid")
        };
        check(owner, state == "RUN", state)?;
        let (scheduler, job_id, hosts) = (Scheduler::Flux, flux_id.to_owned(), crate::model::hostlist::expand(nodes)?);
        let allocation = Allocation { scheduler, job_id, hosts, tasks: None, tasks_per_node: None, ends_at: None };
        Ok(Self { env, allocation: Some(allocation), root: None, began: None, flux_id: Some(flux_id.into()) })
    }

    pub fn allocation(&self) -> Option<&Allocation> {
        self.allocation.as_ref()
    }

    /// One snapshot for each launch that is running, or an empty one.
    pub fn look(&self, reason: &str) -> Result<Vec<Snapshot>> {
        let first = self.ask()?;
        let merged = |now: &Answers, earlier: &Answers| -> Vec<Snapshot> {
            let before = |launch| earlier.launches.get(launch).map_or(&[][..], Vec::as_slice);
            now.launches.iter().map(|(launch, samples)| merge(samples, before(launch), now.is_complete)).collect()
        };
        let (mut snapshots, mut silent) = (merged(&first, &Answers::default()), first.silent.clone());
        if snapshots.iter().any(|snapshot| snapshot.suspects.len() > snapshot.missing.len()) {
            std::thread::sleep(BEFORE_SECOND_LOOK);
            let second = self.ask()?;
            (snapshots, silent) = (merged(&second, &first), second.silent);
        }
        if snapshots.is_empty() {
            snapshots.push(Snapshot::default());
        }
        let taken = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let label = |one| Snapshot { taken: taken.clone(), reason: reason.into(), silent_nodes: silent.clone(), ..one };
        Ok(snapshots.into_iter().map(label).collect())
    }

    fn ask(&self) -> Result<Answers> {
        let here = |scope| self.ask_with(scope, &[], |argv| Ok(CommandLine { argv: argv.to_vec(), env: Vec::new() }));
        let Some(job) = &self.allocation else { return here(Scope::Below(self.root.unwrap_or_default())) };
        let scope = match (job.scheduler, &self.flux_id) {
            (Scheduler::Flux, Some(id)) => Scope::Variable("FLUX_JOB_ID_PATH".into(), Some(id.clone())),
            // Each node's tasks have the address of that node's broker.
            (Scheduler::Flux, None) => Scope::Variable("FLUX_URI".into(), None),
            (Scheduler::Slurm, _) => Scope::Variable("SLURM_JOB_ID".into(), Some(job.job_id.clone())),
            (Scheduler::Pbs, _) => Scope::Variable("PBS_JOBID".into(), Some(job.job_id.clone())),
            (Scheduler::Lsf, _) => Scope::Variable("LSB_JOBID".into(), Some(job.job_id.clone())),
        };
        let lost = job.lost_hosts(&self.env);
        let hosts: Vec<_> = job.hosts.iter().filter(|host| !lost.contains(host)).cloned().collect();
        let shape = Shape { ranks: hosts.len() as u32, per_node: 1, hosts };
        let mut answers = match reaches_others(&shape) || job.scheduler == Scheduler::Flux {
            true => self.ask_with(scope, &shape.hosts, |argv| self.on_every_node(job, &shape, argv))?,
            false => Answers { is_complete: true, ..here(scope)? },
        };
        answers.silent.extend(lost);
        match self.root.filter(|_| answers.launches.is_empty()) {
            Some(root) => Ok(Answers { silent: answers.silent, ..here(Scope::Below(root))? }),
            None => Ok(answers),
        }
    }

    fn on_every_node(&self, job: &Allocation, shape: &Shape, argv: &[OsString]) -> Result<CommandLine> {
        if job.scheduler == Scheduler::Flux {
            // A Flux job of its own would wait for the nodes that the job holds.
            let of_job = self.flux_id.iter().map(|id| format!("--jobid={id}"));
            let words = ["flux", "exec", "--noinput", "--rank=all"].map(String::from).into_iter().chain(of_job);
            return Ok(CommandLine {
                argv: words.map(Into::into).chain(argv.iter().cloned()).collect(),
                env: Vec::new(),
            });
        }
        let kind = (job.scheduler == Scheduler::Slurm).then_some(LauncherKind::Srun);
        let launcher = Launcher::choose(&Choice { kind, ..Choice::default() }, None, Some(job), &self.env)?;
        Ok(launcher.command(shape, LaunchPurpose::Helper, argv))
    }

    /// Runs the sampler through `line`. An error means that no node answered.
    fn ask_with(
        &self,
        scope: Scope,
        hosts: &[String],
        line: impl Fn(&[OsString]) -> Result<CommandLine>,
    ) -> Result<Answers> {
        let request =
            SampleRequest { token: fastrand::u32(..), scope, younger_than: self.began.map(|at| at.elapsed()) };
        let exe: PathBuf = std::env::current_exe().context("cannot find launchprobe's own executable")?;
        let line = line(&[exe.into(), COMMAND.into(), serde_json::to_string(&request)?.into()])?;
        // Thousands of nodes say more than a command's output is allowed.
        let mut output = std::fs::File::from(memfd_create("samples", MemfdFlags::CLOEXEC)?);
        let mut command = Command::new("/bin/sh");
        command.args(["-c", r#"exec "$@" 2>&1"#, "sh"]).args(&line.argv).env_clear().envs(&self.env.0).envs(line.env);
        // The job's own directory may be what hangs.
        command.current_dir("/").env("PWD", "/").stdin(Stdio::null()).stdout(output.try_clone()?);
        let limit = DEADLINE + FOR_EACH_NODE * hosts.len() as u32;
        command::run(command, Collect::Errors, limit, || false).context("cannot start the sampler")?;
        output.rewind()?;

        let (mut reader, mut rest, mut answered) = (Reader::new(request.token), Capture::default(), HashSet::new());
        let mut answers = Answers { is_complete: !hosts.is_empty(), ..Answers::default() };
        for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
            match reader.read(&line) {
                Line::Frame { record: Some((_, Record::Reply(reply))), .. } => {
                    let (node, samples): (String, Vec<NodeSample>) = serde_json::from_value(reply)?;
                    answered.insert(short_name(&node).to_owned());
                    samples.into_iter().for_each(|it| answers.launches.entry(it.launch.clone()).or_default().push(it));
                }
                Line::Frame { .. } => {}
                Line::Output => rest.push_line(&line),
            }
        }
        ensure!(!answered.is_empty(), "no node answered. Check that the nodes see launchprobe{}", rest.quote());
        // A scheduler may know its nodes by other names than their own.
        if hosts.iter().any(|host| answered.contains(short_name(host))) {
            answers.silent = hosts.iter().filter(|host| !answered.contains(short_name(host))).cloned().collect();
        }
        Ok(answers)
    }
}
