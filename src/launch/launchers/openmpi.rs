//! Open MPI's `mpirun`, versions 4 and 5.

use std::ffi::OsString;

use super::{Description, Ending, PMIX, RankVariables};
use crate::host::sysfs;
use crate::launch::line::{LaunchPurpose, LineRequest};
use crate::launch::schedulers::allocation::{Allocation, Scheduler};
use crate::model::environment::Environment;
use crate::model::launcher::{LauncherKind, MpiFamily};

pub(crate) const RANKS: RankVariables =
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"];

pub(crate) const LAUNCHER: Description = Description {
    kind: LauncherKind::OpenMpi,
    label: "mpirun",
    names: &["mpirun", "mpirun.openmpi", "mpiexec"],
    version_signs: &["(Open MPI)", "(OpenRTE)", "(IBM Spectrum MPI)"],
    families: &[MpiFamily::OpenMpi],
    scheduler: None,
    rank_variables: &[RANKS, PMIX],
    size_and_parents: ("OMPI_COMM_WORLD_SIZE", &["mpirun", "mpiexec", "orte", "prte"]),
    arguments,
    env_syntax: ("mpirun {}", "-x {name}={value}"),
    refusals: &[
        ("There are not enough slots available", ""),
        ("All nodes which are allocated for this job are already filled", ""),
        ("There are no allocated resources for the application", ""),
        ("Some of the requested hosts are not included in the current allocation", ""),
        ("At least one of the requested hosts is not included", ""),
        ("", ": Error: unknown option"),
        ("An unrecognized option was included", ""),
    ],
    node_refusals: &[],
    queues_silently: false,
    ending: Ending::ReportFirst,
};

const MAPPING: &[&str] = &["--map-by", "-map-by", "-N", "--npernode", "-npernode", "--rankfile", "-rf"];
const BINDING: &[&str] = &["--bind-to", "-bind-to", "--rank-by", "-rank-by", "--cpu-set", "--cpu-list"];
const HOSTS: &[&str] = &["-H", "--host", "-host", "--hostfile", "-hostfile", "--machinefile", "-machinefile"];

fn arguments(request: &LineRequest) -> Vec<OsString> {
    let shape = request.shape;
    let helper = request.step == LaunchPurpose::Helper;
    let mut options = vec!["-n".into(), shape.ranks.to_string()];
    if helper || request.slots.is_none_or(|slots| shape.per_node > slots) {
        options.push("--oversubscribe".into());
    }
    if request.is_placed() && (helper || !request.has(MAPPING)) {
        options.extend(["--map-by".into(), format!("ppr:{}:node", shape.per_node)]);
    }
    if !request.has(HOSTS) {
        options.extend(request.hosts("--host", "--hostfile", |host| format!("{host}:{}", shape.per_node)));
    }
    if helper {
        options.extend(["--bind-to", "none"].map(Into::into));
    }
    if request.is_placed() || request.has(HOSTS) {
        options.extend(request.exported.iter().flat_map(|name| ["-x".into(), name.clone()]));
    }
    options.extend(request.user_args(&[MAPPING, BINDING].concat()));
    request.before_command(options)
}

/// How many ranks a node takes without `--oversubscribe`, under which Open MPI 5 binds no rank. `None` before 5.
pub(crate) fn slots(version: Option<&str>, allocation: Option<&Allocation>, env: &Environment) -> Option<u32> {
    version?.split('.').next()?.parse::<u32>().ok().filter(|&major| major >= 5)?;
    let Some(job) = allocation else { return sysfs::usable_cores() };
    // As in 8(x3),4.
    let of_slurm = env.get("SLURM_TASKS_PER_NODE").filter(|_| job.scheduler == Scheduler::Slurm);
    let counts = of_slurm.into_iter().flat_map(|list| list.split(','));
    counts.filter_map(|count| count.split('(').next()?.parse().ok()).min().or(job.tasks_per_node)
}

/// The variables to name with `-x`: all but those that describe this node or this shell.
pub(crate) fn exported(env: &Environment) -> Vec<String> {
    // mpirun refuses -x beside this list.
    if env.get("OMPI_MCA_mca_base_env_list").is_some() {
        return Vec::new();
    }
    let own = |name: &str| {
        ["_", "HOST", "HOSTNAME", "PWD", "OLDPWD", "SHLVL", "DISPLAY"].contains(&name)
            || ["OMPI_", "PMIX_", "SSH_", "XDG_", "PBS_", "LSB_"].iter().any(|prefix| name.starts_with(prefix))
    };
    let plain = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    env.0.keys().filter_map(|name| name.to_str()).filter(|name| plain(name) && !own(name)).map(Into::into).collect()
}
