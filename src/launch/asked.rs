//! What the user's launcher arguments, and the job's variables, ask for.

use super::line::option_value;
use crate::model::binding::AskedBinding;
use crate::model::environment::Environment;
use crate::model::launcher::LauncherKind;

/// Every launcher's ways to say how many ranks a node gets.
pub(super) const PER_NODE: &[&str] =
    &["--ppn", "-ppn", "--npernode", "-npernode", "--ntasks-per-node", "--tasks-per-node"];

/// The ranks a node that `args` ask for.
pub(crate) fn ranks_per_node(args: &[String]) -> Option<u32> {
    let mapped = || option_value(args, &["--map-by", "-map-by"])?.strip_prefix("ppr:")?.split_once(":node");
    option_value(args, PER_NODE).or_else(|| Some(mapped()?.0))?.parse().ok().filter(|&count| count > 0)
}

pub(super) fn binding(kind: LauncherKind, args: &[String], env: &Environment) -> AskedBinding {
    let given = |options, variable| {
        option_value(args, options).or_else(|| env.get(variable).filter(|_| kind == LauncherKind::Srun))
    };
    // A count of GPUs may follow their model, as in a100:2.
    let count = |text: &str| text.rsplit(':').next()?.parse().ok();
    let (cpus, gpus): (&[_], &[_]) = match kind {
        LauncherKind::Srun => (&["-c*", "--cpus-per-task"], &["--gpus-per-task"]),
        LauncherKind::Flux => (&["-c*", "--cores-per-task"], &["-g*", "--gpus-per-task"]),
        _ => (&[], &[]),
    };
    let has_gpus = given(&["--gpus-per-node", "--gpus", "--ntasks-per-gpu"], "SLURM_GPUS_ON_NODE").is_some();
    let bound_to = option_value(args, &["--bind-to", "-bind-to", "--cpu-bind"]).unwrap_or_default();
    AskedBinding {
        cpus: given(cpus, "SRUN_CPUS_PER_TASK").and_then(count),
        // A socket or a NUMA domain may be the whole node.
        is_bound: ["core", "thread", "list", "map_cpu", "depth"].iter().any(|part| bound_to.contains(part)),
        gpus: given(gpus, "SLURM_GPUS_PER_TASK").and_then(count).or(has_gpus.then_some(1)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_launchers_ranks_a_node_are_read() {
        let read = |args| ranks_per_node(&shell_words::split(args).unwrap());
        for args in ["--ppn 12", "-l -ppn 12", "--ntasks-per-node=12", "--map-by ppr:12:node:PE=2"] {
            assert_eq!(read(args), Some(12), "{args}");
        }
        assert_eq!(["--map-by ppr:2:socket", "--ppn", "--ppn 0", "--ppnx 2"].map(read), [None; 4]);
    }
}
