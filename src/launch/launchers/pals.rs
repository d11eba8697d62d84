//! The `mpiexec` of HPE's Parallel Application Launch Service.

use std::ffi::OsString;

use super::{Description, Ending, PMIX, RankVariables};
use crate::launch::line::{LaunchPurpose, LineRequest};
use crate::launch::schedulers::allocation::Scheduler;
use crate::model::launcher::{LauncherKind, MpiFamily};

pub(crate) const RANKS: RankVariables = ["PALS_RANKID", "PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE"];

pub(crate) const LAUNCHER: Description = Description {
    kind: LauncherKind::Pals,
    label: "PALS's mpiexec",
    names: &["mpiexec"],
    version_signs: &["mpiexec version"],
    families: &[MpiFamily::Cray, MpiFamily::Mpich],
    scheduler: Some(Scheduler::Pbs),
    rank_variables: &[RANKS, PMIX],
    size_and_parents: ("PALS_LOCAL_SIZE", &["palsd"]),
    arguments,
    env_syntax: ("mpiexec {}", "--env {name}={value}"),
    refusals: &[("Cannot place all ranks on node list", "")],
    node_refusals: &[("start failed on ", "No VNIs available"), ("", ": Couldn't forward RPC")],
    queues_silently: false,
    ending: Ending::Signal,
};

const HOSTS: &[&str] = &["--hosts", "--hostlist", "--hostfile", "--host", "-hosts", "-hostfile", "-f"];
const FOR_TRIALS: &[&str] = &["--cpu-bind", "--gpu-bind", "--mem-bind", "-d", "--depth", "--ppn", "-ppn"];

fn arguments(request: &LineRequest) -> Vec<OsString> {
    let shape = request.shape;
    // A transferred executable runs from PALS's spool directory, which defeats a test of its location.
    let mut options = vec!["-n".into(), shape.ranks.to_string(), "--no-transfer".into()];
    if request.step == LaunchPurpose::Helper || !request.has(&["--ppn", "-ppn"]) {
        options.extend(["--ppn".into(), shape.per_node.to_string()]);
    }
    if !request.has(HOSTS) {
        options.extend(request.hosts("--hosts", "--hostfile", str::to_owned));
    }
    let offered = |option: &&str| request.help.contains(option) && !request.has(&[option]);
    // Otherwise the ranks' output is mixed within lines, which breaks records.
    options.extend(Some("--line-buffer").filter(offered).map(Into::into));
    if request.step == LaunchPurpose::Helper {
        options.extend(["--cpu-bind", "none"].map(Into::into));
        // Every node's answer is wanted, and none needs one of Slingshot's few network ids.
        options.extend(["--no-abort-on-failure", "--no-vni"].into_iter().filter(offered).map(Into::into));
    } else {
        options.extend(request.plugin.filter(|_| !request.has(&["--pmi"])).map(|plugin| format!("--pmi={plugin}")));
    }
    options.extend(request.user_args(FOR_TRIALS));
    request.before_command(options)
}
