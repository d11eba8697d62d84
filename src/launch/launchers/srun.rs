//! Slurm's `srun`.

use std::ffi::OsString;
use std::path::Path;

use super::{Description, Ending, RankVariables, slurm_gpus};
use crate::binary::mpi::Mpi;
use crate::host::ask::{ask, find};
use crate::launch::line::{LaunchPurpose, LineRequest, without};
use crate::launch::schedulers::allocation::Scheduler;
use crate::model::environment::Environment;
use crate::model::hostlist;
use crate::model::launcher::{LauncherKind, MpiFamily};

pub(crate) const RANKS: RankVariables = ["SLURM_PROCID", "SLURM_LOCALID", ""];

pub(crate) const LAUNCHER: Description = Description {
    kind: LauncherKind::Srun,
    label: "srun",
    names: &["srun"],
    // Without a configuration, srun --version searches the network.
    version_signs: &[],
    families: &[],
    scheduler: Some(Scheduler::Slurm),
    rank_variables: &[RANKS],
    size_and_parents: ("SLURM_STEP_NUM_TASKS", &["slurmstepd"]),
    arguments,
    // In --export a comma would end the value, and the shell's own setting would win.
    env_syntax: ("{} srun", "{name}={value}"),
    refusals: &[
        ("srun: ", "Unable to create step for job"),
        ("srun: ", "Unable to create job step"),
        ("srun: ", "Unable to allocate resources"),
        ("srun: ", "Unable to confirm allocation"),
        ("srun: ", "Cancelled pending job step"),
        ("srun: ", "has expired"),
        ("srun: ", "allocation only has"),
        ("srun: error: Only allocated", ""),
        ("srun: error: Invalid", ""),
        ("srun: fatal: ", ""),
        ("srun: ", "unrecognized option"),
        ("srun: ", "invalid option"),
    ],
    node_refusals: &[("srun: error: ", "Error configuring interconnect")],
    queues_silently: false,
    ending: Ending::SlurmStep,
};

/// Options that ask for what only the program needs.
const FOR_TRIALS: &[&str] = &[
    "--gpus-per-task",
    "--gpus-per-node",
    "--gpus-per-socket",
    "--gpu-bind",
    "--gpu-freq",
    "--gres",
    "--gres-flags",
    "--tres-per-task",
    "--tres-bind",
    "--ntasks-per-gpu",
    "--ntasks-per-node",
    "--tasks-per-node",
    "--cpus-per-gpu",
    "--mem-per-gpu",
    "--cpu-bind",
    "--cpu_bind",
    "-m*",
    "--distribution",
    "--mpi",
];

const FAULTS: [(&str, i32); 5] = [
    ("Illegal instruction", libc::SIGILL),
    ("Aborted", libc::SIGABRT),
    ("Bus error", libc::SIGBUS),
    ("Floating point exception", libc::SIGFPE),
    ("Segmentation fault", libc::SIGSEGV),
];

fn arguments(request: &LineRequest) -> Vec<OsString> {
    let shape = request.shape;
    let mut options = vec![format!("--nodes={}", shape.nodes()), format!("--ntasks={}", shape.ranks)];
    let is_trial = request.step == LaunchPurpose::Trial;
    let counts_by_gpu = is_trial && request.inherited.counts_by_gpu;
    if shape.nodes() > 1 && (counts_by_gpu || !shape.ranks.is_multiple_of(shape.per_node)) {
        // srun ignores a count that the last node does not reach, and evens the nodes out.
        if !request.has(&["-m*", "--distribution"]) {
            options.push(format!("--distribution=plane={}", shape.per_node));
        }
    } else if !counts_by_gpu {
        options.push(format!("--ntasks-per-node={}", shape.per_node.min(shape.ranks)));
    }
    if !shape.hosts.is_empty() {
        options.push(format!("--nodelist={}", hostlist::fold(&shape.hosts)));
    }
    options.push("--export=ALL".into());
    match request.step {
        LaunchPurpose::Trial => {
            options.push("--kill-on-bad-exit=1".into());
            options.extend(request.plugin.filter(|_| !request.has(&["--mpi"])).map(|plugin| format!("--mpi={plugin}")));
        }
        // Every node's answer is wanted, whatever becomes of the others.
        LaunchPurpose::Helper => options.extend(
            ["--kill-on-bad-exit=0", "--wait=0", "--gres=none", "--mpi=none", "--cpu-bind=none"].map(Into::into),
        ),
    }
    options.extend(without(&request.user_args(FOR_TRIALS), slurm_gpus::GPUS));
    options.extend(request.inherited.gpus_option(shape.nodes()).filter(|_| is_trial));
    request.before_command(options)
}

/// What scancel calls the step that has these variables.
pub(crate) fn step_of(env: &Environment) -> Option<String> {
    // An array's own id would name every job of the array.
    let element = || Some(format!("{}_{}", env.get("SLURM_ARRAY_JOB_ID")?, env.get("SLURM_ARRAY_TASK_ID")?));
    Some(format!("{}.{}", element().or(env.get("SLURM_JOB_ID").map(Into::into))?, env.get("SLURM_STEP_ID")?))
}

/// Sends SIGTERM to a step's processes, unless it is the step that launchprobe runs in. Says whether that was done.
pub(crate) fn signal_step(step: &str, env: &Environment) -> bool {
    let mut env = env.clone();
    env.0.retain(|name, _| !name.as_encoded_bytes().starts_with(b"SCANCEL_"));
    let scancel = find("scancel", &env).filter(|_| step_of(&env).as_deref() != Some(step));
    // Its status is no guide: it reports an error for a step on only some of the job's nodes, and signals that step.
    scancel.map(|scancel| ask(scancel, &["--signal=TERM", step], &env)).is_some()
}

/// The first task that srun says has ended badly, and its signal, if that was a fault of its own.
pub fn first_crash(output: &str) -> Option<(u32, i32)> {
    let ending = |line: &str| {
        let (_node, tasks) = line.strip_prefix("srun: error: ")?.split_once(": task")?;
        let (tasks, how) = tasks.trim_start_matches(['s', ' ']).split_once(": ")?;
        let task = tasks.split([',', '-']).next()?.parse().ok()?;
        Some((task, FAULTS.iter().find(|(words, _)| how.starts_with(words)).map(|&(_, signal)| signal)))
    };
    let (task, signal) = output.lines().find_map(ending)?;
    Some((task, signal?))
}

/// The site's MPI plug-ins.
#[derive(Debug, Default)]
pub(crate) struct Plugins {
    default: String,
    available: Vec<String>,
}

impl Plugins {
    pub fn ask(srun: &Path, env: &Environment) -> Self {
        let configured = || {
            let config = ask(srun.with_file_name("scontrol"), &["show", "config"], env)?;
            let line = config.lines().find(|line| line.starts_with("MpiDefault"))?;
            Some(line.split_once('=')?.1.trim().to_owned())
        };
        let default = env.get("SLURM_MPI_TYPE").map(str::to_owned).or_else(configured).unwrap_or_default();
        Self::new(default, &ask(srun, &["--mpi=list"], env).unwrap_or_default())
    }

    fn new(default: String, listing: &str) -> Self {
        let names = listing.lines().map(|line| line.trim_start_matches("srun:").trim());
        Self { default, available: names.filter(|name| !name.contains(' ')).map(str::to_owned).collect() }
    }

    /// Whether srun is known to have no plug-in that can start `mpi`.
    pub fn exclude(&self, mpi: &Mpi) -> bool {
        !self.available.is_empty() && !self.default_suits(mpi) && self.instead_of_default(mpi).is_none()
    }

    /// The plug-in to ask for, if the default will not start `mpi` and another will.
    pub fn instead_of_default(&self, mpi: &Mpi) -> Option<&'static str> {
        let offered = |name: &&str| self.available.iter().any(|plugin| plugin == name);
        suitable(mpi).iter().copied().find(offered).filter(|_| !self.default_suits(mpi))
    }

    fn default_suits(&self, mpi: &Mpi) -> bool {
        suitable(mpi).iter().any(|name| self.default.starts_with(name))
    }
}

/// The best first.
fn suitable(mpi: &Mpi) -> &'static [&'static str] {
    match mpi.family {
        // Open MPI 4 speaks PMI-2 only through this component.
        MpiFamily::OpenMpi if mpi.library.with_file_name("openmpi/mca_pmix_s2.so").exists() => &["pmix", "pmi2"],
        MpiFamily::OpenMpi => &["pmix"],
        MpiFamily::Cray => &["cray_shasta", "pmi2"],
        MpiFamily::Mpich | MpiFamily::Intel if mpi.links_pmix => &["pmix"],
        MpiFamily::Mpich | MpiFamily::Intel => &["pmi2"],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crash_counts_only_if_no_task_ended_badly_before_it() {
        let crash = "srun: error: n3: tasks 8-9,11: Segmentation fault (core dumped)\n";
        let other = "srun: error: n1: task 0: Exited with exit code 1\n";
        assert_eq!(first_crash(&format!("noise\n{crash}{other}")), Some((8, libc::SIGSEGV)));
        assert_eq!(first_crash(&format!("{other}{crash}")), None);
    }

    #[test]
    fn overrides_only_a_default_that_does_not_suit() {
        let new =
            "MPI plugin types are...\n\tnone\n\tcray_shasta\n\tpmi2\n\tpmix\nspecific pmix plugin versions: pmix_v4\n";
        let old = "srun: MPI types are...\nsrun: none\nsrun: pmi2\n";
        let mpi = |family| Mpi { family, library: "libmpi.so".into(), links_pmix: false };
        let pick = |default: &str, list, family| Plugins::new(default.into(), list).instead_of_default(&mpi(family));
        assert_eq!(pick("none", new, MpiFamily::OpenMpi), Some("pmix"));
        assert_eq!(pick("pmix_v4", new, MpiFamily::OpenMpi), None);
        assert_eq!(pick("pmix", new, MpiFamily::Mpich), Some("pmi2"));
        assert_eq!(pick("cray_shasta", new, MpiFamily::Cray), None);
        assert_eq!(pick("(null)", old, MpiFamily::Intel), Some("pmi2"));
        assert!(Plugins::new("none".into(), old).exclude(&mpi(MpiFamily::OpenMpi)));
        assert!(!Plugins::default().exclude(&mpi(MpiFamily::OpenMpi)));
    }
}
