//! The command with which a user gets an allocation.

use crate::host::ask::{ask, find};
use crate::model::environment::Environment;

/// Outside an allocation, on a machine that has a scheduler: the command that gets the nodes.
pub fn login_node_hint(env: &Environment, nodes: u32, per_node: u32) -> Option<String> {
    if super::allocation::is_inside(env) {
        return None;
    }
    let flux = "flux alloc --nodes={nodes} --time-limit=30m";
    let lines = [
        "salloc --nodes={nodes} --ntasks-per-node={ranks_per_node} --time=30 --no-kill",
        "qsub -I -A PROJECT -l select={nodes}:mpiprocs={ranks_per_node} -l place=scatter -l walltime=00:30:00",
        "bsub -Is -n {ranks} -R 'span[ptile={ranks_per_node}]' -W 30 $SHELL",
        flux,
    ];
    let is_installed = |line: &&str| line.split(' ').next().is_some_and(|command| find(command, env).is_some());
    // A site that runs Flux may have wrappers under Slurm's names, and one that runs Slurm may offer Flux.
    let running = ask("flux", &["getattr", "size"], env).map(|_| flux);
    running.or_else(|| lines.into_iter().find(is_installed)).map(|line| filled(line, nodes, per_node))
}

/// `line`, with the size of a launch in the place of its placeholders.
pub(crate) fn filled(line: &str, nodes: u32, per_node: u32) -> String {
    let ranks = u64::from(nodes) * u64::from(per_node);
    let values = [("{nodes}", nodes.into()), ("{ranks_per_node}", per_node.into()), ("{ranks}", ranks)];
    values.iter().fold(line.to_owned(), |line, (name, value)| line.replace(name, &value.to_string()))
}
