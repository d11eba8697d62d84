//! The nodes and the time that a scheduler has granted.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};

use crate::host::ask::ask;
use crate::model::environment::Environment;
use crate::model::hostlist;

/// A batch system.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheduler {
    /// Slurm.
    Slurm,
    /// PBS Professional, OpenPBS or Torque.
    Pbs,
    /// IBM Spectrum LSF.
    Lsf,
    /// A Flux instance.
    Flux,
}

impl fmt::Display for Scheduler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Slurm => "Slurm",
            Self::Pbs => "PBS",
            Self::Lsf => "LSF",
            Self::Flux => "Flux",
        })
    }
}

/// The job that this process runs in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allocation {
    /// Who granted it.
    pub scheduler: Scheduler,
    /// Its id. Empty for a Flux instance that is nobody's job.
    pub job_id: String,
    /// Its nodes, each once, in the scheduler's order. Never empty.
    pub hosts: Vec<String>,
    /// The tasks that it asked for.
    pub tasks: Option<u32>,
    /// The tasks on its fullest node.
    pub tasks_per_node: Option<u32>,
    /// When its time is up.
    pub ends_at: Option<SystemTime>,
}

impl Allocation {
    /// The allocation that `env` belongs to, if any.
    pub fn detect(env: &Environment) -> Result<Option<Self>> {
        // Flux comes first, since it is often started inside another scheduler's job.
        let found = if is_in_flux(env) {
            flux(env)?
        } else if let Some(id) = env.get("SLURM_JOB_ID").or(env.get("SLURM_JOBID")) {
            slurm(id, env)?
        } else if let Some(file) = env.get("PBS_NODEFILE") {
            pbs(file, env)?
        } else if let Some(hosts) = env.get("LSB_MCPU_HOSTS") {
            lsf(hosts, env)?
        } else if let Some(file) = env.get("LSB_DJOB_HOSTFILE") {
            let text =
                std::fs::read_to_string(file).with_context(|| format!("cannot read LSB_DJOB_HOSTFILE, {file}"))?;
            lsf(&text.split_whitespace().flat_map(|host| [host, "1"]).collect::<Vec<_>>().join(" "), env)?
        } else {
            return Ok(None);
        };
        ensure!(!found.hosts.is_empty(), "the {} job {} has no nodes; has it ended?", found.scheduler, found.job_id);
        Ok(Some(found))
    }

    /// The nodes that have failed since it was detected. Only Slurm says.
    pub fn lost_hosts(&self, env: &Environment) -> Vec<String> {
        let now = (self.scheduler == Scheduler::Slurm).then(|| squeue(&self.job_id, "%N", env)).flatten();
        let now: HashSet<String> = now.and_then(|list| hostlist::expand(&list).ok()).into_iter().flatten().collect();
        let (kept, lost): (Vec<_>, Vec<_>) = self.hosts.iter().cloned().partition(|host| now.contains(host));
        if kept.is_empty() { Vec::new() } else { lost }
    }

    fn of_slots(scheduler: Scheduler, job_id: Option<&str>, slots: &[(&str, u32)], left: Option<Duration>) -> Self {
        let mut hosts = Vec::new();
        let mut counts: HashMap<&str, u32> = HashMap::new();
        for &(host, slots) in slots {
            let count = counts.entry(host).or_insert_with(|| {
                hosts.push(host.to_owned());
                0
            });
            *count = count.saturating_add(slots);
        }
        Self {
            scheduler,
            job_id: job_id.unwrap_or_default().trim().to_owned(),
            hosts,
            tasks: counts.values().copied().reduce(u32::saturating_add).filter(|&tasks| tasks > 0),
            tasks_per_node: counts.values().copied().max().filter(|&tasks| tasks > 0),
            ends_at: left.and_then(|left| SystemTime::now().checked_add(left)),
        }
    }
}

pub(super) fn is_inside(env: &Environment) -> bool {
    let names = ["SLURM_JOB_ID", "SLURM_JOBID", "PBS_NODEFILE", "LSB_MCPU_HOSTS", "LSB_DJOB_HOSTFILE"];
    names.iter().any(|name| env.get(name).is_some()) || is_in_flux(env)
}

/// Every task has `FLUX_URI`. Its instance may be the whole machine's, and the task holds cores that a trial would wait
/// for. An instance clears `FLUX_JOB_ID` for its own shell or script.
fn is_in_flux(env: &Environment) -> bool {
    let is_anothers = || {
        let owner = ask("flux", &["getattr", "security.owner"], env).and_then(|owner| owner.trim().parse().ok());
        owner.is_some_and(|owner: u32| owner != nix::unistd::getuid().as_raw())
    };
    env.get("FLUX_URI").is_some() && env.get("FLUX_JOB_ID").is_none() && !is_anothers()
}

fn squeue(id: &str, field: &str, env: &Environment) -> Option<String> {
    ask("squeue", &["--noheader", "--jobs", id, "--format", field], env)
}

fn slurm(id: &str, env: &Environment) -> Result<Allocation> {
    let squeue = |field| squeue(id, field, env);
    // In a heterogeneous job, srun starts its steps in the first component.
    let variable = |name: &str| env.get(&format!("{name}_HET_GROUP_0")).or(env.get(name));
    let list = variable("SLURM_JOB_NODELIST").or(env.get("SLURM_NODELIST")).map(str::to_owned);
    let list = list.or_else(|| squeue("%N")).with_context(|| {
        format!("SLURM_JOB_ID is {id}, but neither SLURM_JOB_NODELIST nor squeue names its nodes; unset it if the job has ended")
    })?;
    let hosts = hostlist::expand(&list).context("SLURM_JOB_NODELIST")?;
    let nodes = u32::try_from(hosts.len())?.max(1);
    let count = |name| variable(name)?.parse().ok().filter(|&count: &u32| count > 0);
    let per_node = count("SLURM_NTASKS_PER_NODE");
    // Where the job asked only for nodes, srun starts one task on each.
    let tasks = count("SLURM_NTASKS").unwrap_or(nodes.saturating_mul(per_node.unwrap_or(1)));
    let stated = env.get("SLURM_JOB_END_TIME").and_then(|end| end.parse().ok()).filter(|&end| end > 0);
    let ends_at = match stated {
        Some(end) => SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(end)),
        None => squeue("%L").and_then(|left| SystemTime::now().checked_add(clock(&left)?)),
    };
    let tasks_per_node = Some(per_node.unwrap_or(tasks.div_ceil(nodes)));
    Ok(Allocation {
        scheduler: Scheduler::Slurm,
        job_id: id.into(),
        hosts,
        tasks: Some(tasks),
        tasks_per_node,
        ends_at,
    })
}

fn pbs(file: &str, env: &Environment) -> Result<Allocation> {
    let text = std::fs::read_to_string(file)
        .with_context(|| format!("cannot read PBS_NODEFILE, {file}; run launchprobe on the job's first node"))?;
    let slots: Vec<_> = text.split_whitespace().map(|host| (host, 1)).collect();
    let id = env.get("PBS_JOBID");
    let left = id.and_then(|id| pbs_time_left(&ask("qstat", &["-f", id], env)?));
    Ok(Allocation::of_slots(Scheduler::Pbs, id, &slots, left))
}

fn pbs_time_left(status: &str) -> Option<Duration> {
    let field = |name| status.lines().find_map(|line| clock(line.trim().strip_prefix(name)?.strip_prefix(" = ")?));
    let left = field("Resource_List.walltime")?.saturating_sub(field("resources_used.walltime").unwrap_or_default());
    // PBS brings the time used up to date only every two minutes.
    Some(left - Duration::from_secs(120).min(left / 2))
}

fn lsf(hosts: &str, env: &Environment) -> Result<Allocation> {
    let words: Vec<_> = hosts.split_whitespace().collect();
    let slots: Option<Vec<_>> = words.chunks(2).map(|pair| Some((pair[0], pair.get(1)?.parse().ok()?))).collect();
    let mut slots = slots.with_context(|| format!("LSB_MCPU_HOSTS is {hosts:?}, not pairs of a host and a count"))?;
    // With jsrun, the script's own launch node comes first, and runs no ranks.
    if let [(first, 1), _, ..] = slots[..]
        && ["batch", "launch", "login"].iter().any(|name| first.starts_with(name))
    {
        slots.remove(0);
    }
    let id = env.get("LSB_JOBID");
    let left = id.and_then(|id| {
        let answer = ask("bjobs", &["-noheader", "-o", "time_left", id], env)?;
        clock(&format!("{}:00", answer.split_whitespace().next()?))
    });
    Ok(Allocation::of_slots(Scheduler::Lsf, id, &slots, left))
}

fn flux(env: &Environment) -> Result<Allocation> {
    let list = ask("flux", &["getattr", "hostlist"], env)
        .context("FLUX_URI is set, but `flux getattr hostlist` fails; put flux on PATH, or unset FLUX_URI")?;
    let hosts = hostlist::expand(&list)?;
    let slots: Vec<_> = hosts.iter().map(|host| (host.as_str(), 1)).collect();
    // An instance without a limit answers with 2^32 - 1.
    let left = ask("flux", &["job", "timeleft"], env).and_then(|left| left.trim().parse::<i32>().ok());
    let left = left.and_then(|left| u64::try_from(left).ok()).map(Duration::from_secs);
    Ok(Allocation::of_slots(Scheduler::Flux, ask("flux", &["getattr", "jobid"], env).as_deref(), &slots, left))
}

/// Reads `[DAYS-][HOURS:]MINUTES:SECONDS`.
fn clock(text: &str) -> Option<Duration> {
    let (days, rest) = text.trim().split_once('-').unwrap_or(("0", text.trim()));
    let parts: Vec<u32> = rest.split(':').map(|part| part.parse().ok()).collect::<Option<_>>()?;
    let days = u64::from(days.parse::<u32>().ok()?);
    let seconds = || parts.iter().fold(0, |sum, &part| sum * 60 + u64::from(part));
    matches!(parts.len(), 2 | 3).then(|| Duration::from_secs(days * 86_400 + seconds()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn detect(pairs: &[(&str, &str)]) -> Result<Option<Allocation>> {
        Allocation::detect(&pairs.iter().copied().collect())
    }

    fn size(pairs: &[(&str, &str)]) -> (String, Option<u32>, Option<u32>) {
        let found = detect(pairs).unwrap().unwrap();
        (found.hosts.join(" "), found.tasks, found.tasks_per_node)
    }

    #[test]
    fn slurm_tasks_default_as_in_srun() {
        let job = |more| [("SLURM_JOB_ID", "7"), ("SLURM_JOB_NODELIST", "n[1-2]"), more];
        assert_eq!(size(&job(("X", ""))), ("n1 n2".into(), Some(2), Some(1)));
        assert_eq!(size(&job(("SLURM_NTASKS", "7"))), ("n1 n2".into(), Some(7), Some(4)));
        assert_eq!(size(&job(("SLURM_NTASKS_PER_NODE", "3"))), ("n1 n2".into(), Some(6), Some(3)));
        let end = detect(&job(("SLURM_JOB_END_TIME", "1800000000"))).unwrap().unwrap().ends_at;
        assert_eq!(end, Some(SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000)));
        assert!(detect(&[("SLURM_JOB_ID", "7")]).is_err());
        assert_eq!(detect(&[]).unwrap(), None);
    }

    #[test]
    fn pbs_and_lsf_count_slots() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "b\nb\na\na\n").unwrap();
        assert_eq!(size(&[("PBS_NODEFILE", file.path().to_str().unwrap())]), ("b a".into(), Some(4), Some(2)));
        assert_eq!(size(&[("LSB_MCPU_HOSTS", "batch3 1 h1 42 h2 42 ")]), ("h1 h2".into(), Some(84), Some(42)));
        assert_eq!(size(&[("LSB_MCPU_HOSTS", "h0 1 h1 2")]), ("h0 h1".into(), Some(3), Some(2)));
        assert!(detect(&[("LSB_MCPU_HOSTS", "h0 1 h1")]).is_err());
    }

    #[test]
    fn reads_the_time_left() {
        assert_eq!(clock("1-02:03:04\n"), Some(Duration::from_secs(93_784)));
        assert_eq!(clock("9:59"), Some(Duration::from_secs(599)));
        assert_eq!(clock("UNLIMITED"), None);
        let status = "Job Id: 1\n    resources_used.walltime = 00:10:00\n    Resource_List.walltime = 01:00:00\n";
        assert_eq!(pbs_time_left(status), Some(Duration::from_secs(2880)));
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn no_text_panics(text in "[0-9: a-]{0,40}") {
            let _ = (clock(&text), detect(&[("LSB_MCPU_HOSTS", &text)]));
        }
    }
}
