//! Finds a job's ranks among the user's processes, by the variables that launchers set.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use procfs::process::{Process, Stat};
use procfs::{Current, Uptime};

use super::rank::Subject;
use crate::binary::mpi;
use crate::host::deadline;
use crate::host::processes::{READ_TIMEOUT, families};
use crate::model::environment::Environment;
use crate::protocol::sample_request::{SampleRequest, Scope};

/// The variables for the rank, the number of ranks, and the launch's name. An inner launcher's come first, since its
/// ranks inherit those of the launcher that started it.
const VARIABLES: [[&str; 3]; 8] = [
    ["RANK", "WORLD_SIZE", "TORCHELASTIC_RUN_ID"],
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "PMIX_NAMESPACE"],
    ["PALS_RANKID", "PMI_SIZE", "PALS_APID"],
    ["PMI_RANK", "PMI_SIZE", "SLURM_STEP_ID"],
    ["PMI_ID", "PMI_SIZE", "SLURM_STEP_ID"],
    ["FLUX_TASK_RANK", "FLUX_JOB_SIZE", "FLUX_JOB_ID"],
    ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_ID"],
    ["PMIX_RANK", "", "PMIX_NAMESPACE"],
];
/// These have a rank of the launcher that started them, and are no ranks of the program.
const DAEMONS: [&str; 5] = ["orted", "prted", "hydra_pmi_proxy", "hydra_bstrap", "flux-broker"];

pub(super) struct FoundRank {
    pub rank: u32,
    pub size: Option<u32>,
    pub launch: String,
    pub subject: Subject,
}

#[derive(Clone, PartialEq)]
struct Identity {
    rank: u32,
    size: Option<u32>,
    launch: String,
}

/// The user's own processes, by their parents.
struct Processes {
    children: HashMap<i32, Vec<Stat>>,
    environments: HashMap<i32, Environment>,
}

pub(super) fn find(request: &SampleRequest) -> Vec<FoundRank> {
    let mut children = families();
    let (me, user) = (std::process::id().cast_signed(), nix::unistd::getuid().as_raw());
    let is_users = |pid| Process::new(pid).and_then(|process| process.status()).is_ok_and(|it| it.ruid == user);
    children.values_mut().for_each(|list| list.retain(|stat| stat.state != 'Z' && stat.pid != me));
    let mut all = Processes { children, environments: HashMap::new() };
    let alone =
        |all: &Processes, pid| FoundRank { rank: 0, size: None, launch: String::new(), subject: all.subject(pid) };
    let mut candidates: Vec<Stat> = match request.scope {
        Scope::Rank(pid) => return vec![alone(&all, pid)],
        Scope::Below(pid) => {
            Process::new(pid).and_then(|it| it.stat()).into_iter().chain(all.below(pid).cloned()).collect()
        }
        Scope::Variable(..) => all.children.values().flatten().cloned().collect(),
    };
    candidates.retain(|stat| is_users(stat.pid));
    // A process that waits for a page of a hung filesystem can block whoever reads its memory.
    let read = candidates.iter().map(|stat| stat.pid).map(|pid| move || Some((pid, environment(pid)?)));
    all.environments = deadline::all_within(READ_TIMEOUT, read).into_iter().flatten().flatten().collect();

    let uptime = Uptime::current().map_or(0.0, |uptime| uptime.uptime);
    let age = |stat: &Stat| uptime - stat.starttime as f64 / procfs::ticks_per_second() as f64;
    let is_young = |stat: &Stat| request.younger_than.is_none_or(|limit| age(stat) <= limit.as_secs_f64() + 1.0);
    let ranks = candidates.iter().filter(|stat| is_young(stat) && all.is_in(stat.pid, &request.scope));
    let found: Vec<_> = ranks.filter_map(|stat| all.rank_at(stat)).collect();
    match request.scope {
        // A program without a launcher, or a launcher that has started nothing here.
        Scope::Below(pid) if found.is_empty() && is_users(pid) => vec![alone(&all, pid)],
        _ => found,
    }
}

fn environment(pid: i32) -> Option<Environment> {
    let bytes = std::fs::read(format!("/proc/{pid}/environ")).ok()?;
    let pair = |entry: &'_ [u8]| {
        let (name, value) = entry.split_at(memchr::memchr(b'=', entry)?);
        Some((OsStr::from_bytes(name).to_owned(), OsStr::from_bytes(&value[1..]).to_owned()))
    };
    Some(bytes.split(|&byte| byte == 0).filter_map(pair).collect())
}

impl Processes {
    /// Parents first.
    fn below(&self, pid: i32) -> impl Iterator<Item = &Stat> {
        let mut queue: std::collections::VecDeque<_> = self.children.get(&pid).into_iter().flatten().collect();
        std::iter::from_fn(move || {
            queue.pop_front().inspect(|it| queue.extend(self.children.get(&it.pid).into_iter().flatten()))
        })
    }

    fn is_in(&self, pid: i32, scope: &Scope) -> bool {
        let Scope::Variable(name, value) = scope else { return true };
        let wanted = value.clone().or_else(|| std::env::var(name).ok()).unwrap_or_default();
        let found = self.environments.get(&pid).and_then(|env| env.get(name));
        // Flux begins an id with either letter, as the locale allows.
        let (found, wanted) = (found.map(|found| found.replace('ƒ', "f")), wanted.replace('ƒ', "f"));
        found.is_some_and(|found| found == wanted || found.split('/').any(|part| part == wanted && !part.is_empty()))
    }

    fn identity(&self, pid: i32) -> Option<Identity> {
        let env = self.environments.get(&pid)?;
        let number = |name: &str| env.get(name)?.parse::<u32>().ok();
        VARIABLES.iter().find_map(|&[rank, size, launch]| {
            // RANK is a common word. A batch script and salloc's shell have SLURM_PROCID, and no ordinary step.
            let counts = match rank {
                "RANK" => env.get(launch).is_some(),
                "SLURM_PROCID" => number(launch).is_some_and(|step| i32::try_from(step).is_ok()),
                _ => true,
            };
            let launch = env.get(launch).or(env.get("FLUX_JOB_ID")).unwrap_or_default().to_owned();
            Some(Identity { rank: number(rank).filter(|_| counts)?, size: number(size), launch })
        })
    }

    /// The rank whose topmost process this is.
    fn rank_at(&self, stat: &Stat) -> Option<FoundRank> {
        let identity = self.identity(stat.pid)?;
        let is_inherited = self.identity(stat.ppid).as_ref() == Some(&identity);
        let starts_ranks = |below: &Stat| self.identity(below.pid).is_some_and(|other| other != identity);
        let is_daemon = |stat: &Stat| DAEMONS.iter().any(|name| stat.comm.starts_with(name));
        // The shell of `srun --pty`, or another look at the same job.
        let is_own = |stat: &Stat| stat.comm == "launchprobe" || stat.tty_nr != 0 && stat.pid == stat.session;
        if is_inherited || is_own(stat) || is_daemon(stat) {
            return None;
        }
        let Identity { rank, size, launch } = identity.clone();
        (!self.below(stat.pid).any(starts_ranks)).then(|| FoundRank {
            rank,
            size,
            launch,
            subject: self.subject(stat.pid),
        })
    }

    /// The process that matters under wrappers: the topmost that has loaded MPI or Python, or else the one that all
    /// above it wait for. And the descendant for which that one may wait in turn.
    fn subject(&self, top: i32) -> Subject {
        let pids: Vec<i32> = [top].into_iter().chain(self.below(top).map(|stat| stat.pid)).collect();
        let read = pids.iter().map(|&pid| move || std::fs::read(format!("/proc/{pid}/maps")).unwrap_or_default());
        let maps = deadline::all_within(READ_TIMEOUT, read);
        let first_with = |is_it: fn(&str) -> bool| {
            let has = |maps: &Option<Vec<u8>>| {
                String::from_utf8_lossy(maps.as_deref().unwrap_or_default()).lines().any(is_it)
            };
            maps.iter().position(has).map(|at| pids[at])
        };
        let waited_for = |pid: i32| {
            let is_asleep = |pid| Process::new(pid).and_then(|it| it.stat()).is_ok_and(|stat| stat.state == 'S');
            let next = |&pid: &i32| Some(self.children.get(&pid)?.last().filter(|_| is_asleep(pid))?.pid);
            std::iter::successors(Some(pid), next).last().unwrap_or(pid)
        };
        let program =
            first_with(|line| mpi::is_mpi(line.as_ref())).or_else(|| first_with(super::python::is_interpreter));
        let pid = program.unwrap_or_else(|| waited_for(top));
        Subject { pid, child: Some(waited_for(pid)).filter(|&child| child != pid) }
    }
}
