//! Decides which launcher starts a program.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use super::launchers::srun::Plugins;
use super::launchers::{Description, TABLE};
use super::schedulers::allocation::{Allocation, Scheduler};
use super::schedulers::request::login_node_hint;
use super::search::{FoundLauncher, examine, names, search};
use crate::binary::mpi::Mpi;
use crate::host::ask::find;
use crate::model::environment::Environment;
use crate::model::launcher::{LauncherKind, MpiFamily};

/// What the user said of the launcher.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Choice {
    /// Its kind; `None` to detect it.
    pub kind: Option<LauncherKind>,
    /// Its executable.
    pub path: Option<PathBuf>,
    /// More arguments for it.
    pub args: Vec<String>,
    /// Its command line, with placeholders.
    pub template: Option<String>,
}

/// The launcher that the user named by kind or by file.
pub(super) fn named(choice: &Choice, mpi: Option<&Mpi>, env: &Environment) -> Result<Option<FoundLauncher>> {
    match (choice.kind, &choice.path) {
        (None, None) => Ok(None),
        (Some(LauncherKind::Template), _) => bail!("--launcher template needs --launcher-template"),
        (Some(LauncherKind::Local), _) => local().map(Some),
        (Some(kind), None) => search(Some(kind), mpi, env).map(Some).with_context(|| {
            let name = names(Some(kind))[0];
            format!("no {name} on PATH is the launcher {kind}; load its module, or give --launcher-path")
        }),
        (kind, Some(path)) => {
            let path = find(path, env).with_context(|| {
                format!("the launcher {} is missing, or cannot be executed. Correct --launcher-path", path.display())
            })?;
            match (examine(&path, env), kind) {
                (Some(found), _) if kind.is_none_or(|kind| kind == found.kind) => Ok(Some(found)),
                (_, Some(kind)) => Ok(Some(FoundLauncher { kind, path, version: None })),
                _ => bail!("cannot tell which launcher {} is; give --launcher or --launcher-template", path.display()),
            }
        }
    }
}

/// The scheduler's launcher if it can start `mpi`, and else the MPI's own.
pub(super) fn detected(
    mpi: Option<&Mpi>,
    allocation: Option<&Allocation>,
    plugins: &Plugins,
    env: &Environment,
) -> Result<FoundLauncher> {
    let of = |kind| search(Some(kind), mpi, env);
    let family = mpi.map(|mpi| mpi.family);
    // Intel MPI reaches a scheduler's PMI only through the library that this variable names.
    let needs_own = family == Some(MpiFamily::Intel) && env.get("I_MPI_PMI_LIBRARY").is_none()
        || mpi.is_some_and(|mpi| plugins.exclude(mpi));
    let scheduler = allocation.map(|allocation| allocation.scheduler).filter(|scheduler| match scheduler {
        Scheduler::Slurm => !needs_own,
        Scheduler::Pbs => family != Some(MpiFamily::OpenMpi) && !needs_own,
        _ => true,
    });
    let first = |fits: &dyn Fn(&Description) -> bool| of(TABLE.into_iter().find(|known| fits(known))?.kind);
    let schedulers = scheduler.and_then(|scheduler| first(&|known| known.scheduler == Some(scheduler)));
    let own = || match family {
        Some(family) => first(&|known| known.families.contains(&family)),
        None => search(None, None, env),
    };
    let hint = login_node_hint(env, 2, 4);
    match (schedulers.or_else(own), mpi) {
        (Some(found), _) => Ok(found),
        (None, _) if hint.is_some() => {
            bail!("found no launcher that works outside an allocation; get one first: {}", hint.unwrap_or_default())
        }
        (None, Some(mpi)) => bail!(
            "found no launcher for {} ({}); load its module, get an allocation, or give --launcher-path",
            mpi.family,
            mpi.library.display()
        ),
        (None, None) => bail!(
            "found no mpirun or mpiexec on PATH; load an MPI's module, or give --launcher local for a program without MPI"
        ),
    }
}

/// For a program whose MPI is hidden, as behind a script: the one whose launcher is first on PATH.
pub(super) fn likely_mpi(env: &Environment) -> Option<Mpi> {
    let family = match search(None, None, env)?.kind {
        _ if env.get("CRAY_MPICH_DIR").is_some() => MpiFamily::Cray,
        LauncherKind::OpenMpi => MpiFamily::OpenMpi,
        LauncherKind::Hydra => MpiFamily::Mpich,
        _ => return None,
    };
    Some(Mpi { family, library: PathBuf::new(), links_pmix: false })
}

fn local() -> Result<FoundLauncher> {
    let path = std::env::current_exe().context("cannot find launchprobe's own executable")?;
    Ok(FoundLauncher { kind: LauncherKind::Local, path, version: None })
}
