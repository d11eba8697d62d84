//! Hydra, the `mpiexec` of MPICH and Intel MPI.

use std::ffi::OsString;

use super::{Description, Ending, RankVariables};
use crate::launch::line::LineRequest;
use crate::model::launcher::{LauncherKind, MpiFamily};

pub(crate) const RANKS: RankVariables = ["PMI_RANK", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"];
pub(crate) const RANKS_BY_PORT: RankVariables = ["PMI_ID", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"];

pub(crate) const LAUNCHER: Description = Description {
    kind: LauncherKind::Hydra,
    label: "Hydra's mpiexec",
    names: &["mpiexec", "mpiexec.hydra", "mpiexec.mpich", "mpirun"],
    version_signs: &["HYDRA", "Intel(R) MPI"],
    families: &[MpiFamily::Mpich, MpiFamily::Intel],
    scheduler: None,
    rank_variables: &[RANKS, RANKS_BY_PORT],
    size_and_parents: ("PMI_SIZE", &["hydra_pmi_proxy"]),
    arguments,
    env_syntax: ("mpiexec {}", "-genv {name} {value}"),
    refusals: &[("[mpiexec@", "unrecognized argument")],
    node_refusals: &[],
    queues_silently: false,
    ending: Ending::SignalTwice,
};

const HOSTS: &[&str] = &["-hosts", "--hosts", "-host", "-f", "-hostfile", "--hostfile", "-machinefile"];
const FOR_TRIALS: &[&str] = &["-ppn", "--ppn", "-bind-to", "--bind-to", "-map-by", "-gpus-per-proc"];

fn arguments(request: &LineRequest) -> Vec<OsString> {
    let user_args = request.user_args(FOR_TRIALS);
    let mut options = Vec::new();
    // Hydra refuses an option that is given twice.
    if request.is_placed() && !user_args.iter().any(|arg| arg == "-ppn" || arg == "--ppn") {
        options.extend(["-ppn".into(), request.shape.per_node.to_string()]);
    }
    if !request.has(HOSTS) {
        options.extend(request.hosts("-hosts", "-f", str::to_owned));
    }
    // Intel's takes global options only before the local ones, of which -n is one.
    options.extend(user_args);
    options.extend(["-n".into(), request.shape.ranks.to_string()]);
    request.before_command(options)
}
