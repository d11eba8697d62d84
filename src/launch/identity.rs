//! Which rank a launched process is.

use super::launchers::srun::RANKS as SLURM;
use super::launchers::{TABLE, describe};
use crate::model::environment::Environment;
use crate::model::launcher::LauncherKind;

/// A rank's place in its launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    /// Its number.
    pub rank: u32,
    /// Its number on its node.
    pub local_rank: Option<u32>,
    /// How many ranks its node has.
    pub local_size: Option<u32>,
}

impl Identity {
    /// What `launcher` has put into `env`. Variables of an enclosing launcher are ignored.
    pub fn from_env(launcher: LauncherKind, env: &Environment) -> Option<Self> {
        let number = |name: &str| env.get(name)?.parse::<u32>().ok();
        let (names, rank) =
            describe(launcher).rank_variables.iter().find_map(|names| Some((names, number(names[0])?)))?;
        // srun's MPI plug-ins set the rank under other launchers' names, but nothing else.
        let by_srun = *names == SLURM || number(names[1]).is_none() && number(SLURM[0]) == Some(rank);
        let on_this_node = || nth_count(env.get("SLURM_STEP_TASKS_PER_NODE")?, number("SLURM_NODEID")?);
        Some(match by_srun && matches!(launcher, LauncherKind::Srun | LauncherKind::Template) {
            true => Self { rank, local_rank: number(SLURM[1]), local_size: on_this_node() },
            false => Self { rank, local_rank: number(names[1]), local_size: number(names[2]) },
        })
    }
}

/// Whether a process with this environment, and a parent of this name, is one of several that a launcher has started.
pub fn is_one_of_many(env: &Environment, parent: &str) -> bool {
    let known = || TABLE.iter().map(|launcher| launcher.size_and_parents);
    let is_above = |least, name: &str| env.get(name).and_then(|number| number.parse::<u32>().ok()) > Some(least);
    // PALS gives no size, but only one of many has a rank above 0.
    known().flat_map(|(_, parents)| parents).any(|name| parent.starts_with(name))
        && (known().any(|(size, _)| is_above(1, size)) || is_above(0, super::launchers::pals::RANKS[0]))
}

/// An entry of a list such as `4(x2),3`.
fn nth_count(list: &str, mut index: u32) -> Option<u32> {
    for entry in list.split(',') {
        let (count, repeats) = entry.trim_end_matches(')').split_once("(x").unwrap_or((entry, "1"));
        match index.checked_sub(repeats.parse().ok()?) {
            Some(rest) => index = rest,
            None => return count.parse().ok(),
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn identity(launcher: LauncherKind, variables: &str) -> Option<(u32, Option<u32>, Option<u32>)> {
        let env = variables.split(' ').filter_map(|pair| pair.split_once('=')).collect();
        Identity::from_env(launcher, &env).map(|found| (found.rank, found.local_rank, found.local_size))
    }

    #[test]
    fn an_enclosing_srun_is_not_the_launcher() {
        let both = "SLURM_PROCID=1 SLURM_LOCALID=0 PMI_RANK=5 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=4";
        assert_eq!(identity(LauncherKind::Hydra, both), Some((5, Some(1), Some(4))));
        assert_eq!(identity(LauncherKind::Template, both), Some((5, Some(1), Some(4))));
        assert_eq!(identity(LauncherKind::OpenMpi, both), None);
    }

    #[test]
    fn reads_slurm_pals_and_flux() {
        let slurm = "SLURM_PROCID=9 PMIX_RANK=9 SLURM_LOCALID=1 SLURM_NODEID=2 SLURM_STEP_TASKS_PER_NODE=4(x2),3";
        assert_eq!(identity(LauncherKind::Srun, slurm), Some((9, Some(1), Some(3))));
        assert_eq!(identity(LauncherKind::Template, slurm), Some((9, Some(1), Some(3))));
        let pals = "PALS_RANKID=13 PALS_LOCAL_RANKID=1 PALS_LOCAL_SIZE=12";
        assert_eq!(identity(LauncherKind::Pals, pals), Some((13, Some(1), Some(12))));
        assert_eq!(identity(LauncherKind::Flux, "FLUX_TASK_RANK=3 FLUX_TASK_LOCAL_ID=1"), Some((3, Some(1), None)));
    }
}
