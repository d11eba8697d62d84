//! How a Slurm job's request for GPUs, and an enclosing step's binding, reach its steps.

use crate::launch::line::{LaunchPurpose, option_value};
use crate::model::environment::Environment;

/// The options for a whole step's count of GPUs.
pub(super) const GPUS: &[&str] = &["-G*", "--gpus"];
const GPU_VARIABLES: &[&str] = &[
    "SLURM_GPUS",
    "SLURM_GPUS_PER_TASK",
    "SLURM_GPUS_PER_NODE",
    "SLURM_GPUS_PER_SOCKET",
    "SLURM_GPU_BIND",
    "SLURM_GPU_FREQ",
    "SLURM_NTASKS_PER_GPU",
    "SLURM_NTASKS_PER_TRES",
    "SLURM_CPUS_PER_GPU",
    "SLURM_MEM_PER_GPU",
    "SLURM_TRES_PER_TASK",
    "SLURM_TRES_BIND",
];

/// In a shell that srun has started, these describe that shell. Its CPU mask would be every rank's.
const OF_STEP: &[&str] =
    &["SLURM_CPU_BIND", "SLURM_CPU_BIND_LIST", "SLURM_CPU_BIND_TYPE", "SLURM_CPU_BIND_VERBOSE", "SLURM_DISTRIBUTION"];

/// What a step would inherit from the job's variables.
#[derive(Clone, Debug, Default)]
pub(crate) struct Inherited {
    /// Whether ranks are counted by the GPU. srun then dies of any count a node, even one in a variable.
    pub counts_by_gpu: bool,
    unset_for_trials: Vec<&'static str>,
    unset_for_helpers: Vec<&'static str>,
    /// The count for the whole step, with any model before it, as in `a100:8`.
    gpus: Option<String>,
    /// What each of the job's nodes has at least.
    gpus_a_node: Option<u32>,
}

impl Inherited {
    pub fn new(env: &Environment, args: &[String], job_nodes: u32) -> Self {
        let is_set = |name: &&str| env.get_os(name).is_some();
        let counts_by_gpu = option_value(args, &["--ntasks-per-gpu"]).is_some() || is_set(&"SLURM_NTASKS_PER_GPU");
        // The shells of salloc and sbatch have step ids at the top of the range, or none.
        let is_in_step = env.get("SLURM_STEP_ID").and_then(|id| id.parse::<i32>().ok()).is_some_and(|id| id >= 0);
        let of_step = OF_STEP.iter().copied().filter(|_| is_in_step);
        let per_node = counts_by_gpu.then_some("SLURM_NTASKS_PER_NODE");
        let count = |name| env.get(name)?.rsplit(':').next()?.parse::<u32>().ok();
        let is_shared_out = option_value(args, &["--gpus-per-task", "--gpus-per-node", "--gres"]).is_some()
            || is_set(&"SLURM_GPUS_PER_TASK");
        Self {
            counts_by_gpu,
            unset_for_trials: of_step.chain(per_node).chain(["SLURM_GPUS"]).filter(is_set).collect(),
            unset_for_helpers: GPU_VARIABLES.iter().copied().filter(is_set).collect(),
            gpus: option_value(args, GPUS).or(env.get("SLURM_GPUS")).filter(|_| !is_shared_out).map(Into::into),
            gpus_a_node: (count("SLURM_GPUS").map(|all| all / job_nodes.max(1)))
                .or(count("SLURM_GPUS_PER_NODE"))
                .or(count("SLURM_GPUS_ON_NODE")),
        }
    }

    pub fn to_unset(&self, step: LaunchPurpose) -> &[&'static str] {
        if step == LaunchPurpose::Trial { &self.unset_for_trials } else { &self.unset_for_helpers }
    }

    /// The count for the whole step, as one for each node. Slurm refuses a smaller step the job's count, and deals
    /// any such count out wrongly to a step that may overlap others.
    pub fn gpus_option(&self, nodes: u32) -> Option<String> {
        let asked = self.gpus.as_deref()?;
        let (model, count) = asked.split_at(asked.rfind(':').map_or(0, |colon| colon + 1));
        let each = count.parse::<u32>().ok()?.div_ceil(nodes.max(1)).min(self.gpus_a_node.unwrap_or(u32::MAX).max(1));
        Some(format!("--gpus-per-node={model}{each}"))
    }
}
