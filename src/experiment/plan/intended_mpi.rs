//! The signs of which MPI the user means: the launcher that they named, or else what their modules loaded.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::binary::mpi::{Mpi, is_core};
use crate::binary::search::Loader;
use crate::host::ask::find;
use crate::launch::{self, Choice, Launcher};
use crate::model::environment::Environment;
use crate::model::launcher::{LauncherKind, MpiFamily};

pub(super) struct IntendedMpi {
    launcher: Option<LauncherKind>,
    prefixes: Vec<PathBuf>,
    /// The MPI libraries in those prefixes. One that only holds a script has none.
    own_libraries: Vec<PathBuf>,
}

impl IntendedMpi {
    pub fn by(choice: &Choice, env: &Environment) -> Self {
        // A scheduler's launcher starts any MPI, and so says nothing.
        let own = |choice: &Choice| {
            let found = Launcher::choose(choice, None, None, env).ok()?;
            (!launch::describe(found.kind()).families.is_empty()).then_some(found)
        };
        let chosen = own(choice);
        let is_named = chosen.is_some() && (choice.kind.is_some() || choice.path.is_some());
        let launcher = chosen.or_else(|| (*choice != Choice::default()).then(|| own(&Choice::default()))?);
        let file = launcher.as_ref().map(|found| found.file().into()).or_else(|| find("mpiexec", env));
        let installed = file.and_then(|file| Some(file.canonicalize().ok()?.parent()?.parent()?.to_owned()));
        let cray =
            env.get_os("CRAY_MPICH_DIR").filter(|_| !is_named).and_then(|dir| Path::new(dir).canonicalize().ok());
        // A Cray has an MPI in /usr too, which no module has loaded.
        let is_overruled = cray.is_some() && installed.as_deref() == Some("/usr".as_ref());
        let prefixes: Vec<_> = cray.into_iter().chain(installed.filter(|_| !is_overruled)).collect();
        let dirs = prefixes.iter().flat_map(|prefix| ["lib", "lib/release", "lib64"].map(|lib| prefix.join(lib)));
        let own_libraries = dirs.flat_map(libraries_in).collect();
        Self { launcher: launcher.filter(|_| !is_overruled).map(|found| found.kind()), prefixes, own_libraries }
    }

    /// Every MPI library at hand, once: on `LD_LIBRARY_PATH`, beside the launcher, and then the system's.
    pub fn libraries(&self, loader: &Loader, env: &Environment) -> Vec<PathBuf> {
        let listed = env.get_os("LD_LIBRARY_PATH").into_iter().flat_map(std::env::split_paths);
        let listed = listed.filter(|dir| dir.is_absolute()).flat_map(libraries_in);
        let system = loader.cache.all_files().filter(|file| is_core(file)).map(PathBuf::from);
        let mut seen = HashSet::new();
        let all = listed.chain(self.own_libraries.clone()).chain(system);
        all.filter(|file| file.canonicalize().is_ok_and(|real| seen.insert(real))).collect()
    }

    /// Whether `mpi` is of the right family, and then whether it is the very install.
    pub fn likeness(&self, mpi: &Mpi) -> (bool, bool) {
        let suits =
            self.launcher.is_none_or(|kind| (kind == LauncherKind::OpenMpi) == (mpi.family == MpiFamily::OpenMpi));
        let library = mpi.library.canonicalize().unwrap_or_default();
        // Not merely below the prefix: /usr holds /usr/local and its installs too.
        let is_in =
            |prefix: &PathBuf| library.strip_prefix(prefix).is_ok_and(|rest| rest.to_string_lossy().starts_with("lib"));
        let is_linked_to = |own: &PathBuf| own.canonicalize().is_ok_and(|real| real == library);
        (suits, self.prefixes.iter().any(is_in) || self.own_libraries.iter().any(is_linked_to))
    }

    pub fn fits(&self, mpi: &Mpi) -> bool {
        let (suits, is_that_install) = self.likeness(mpi);
        suits && (is_that_install || self.own_libraries.is_empty())
    }

    /// Which MPI that is, for a message.
    pub fn describe(&self) -> String {
        let launcher = || self.launcher.map(|kind| format!("that of the launcher {kind}"));
        let library = self.own_libraries.first().map(|library| library.display().to_string());
        library.or_else(launcher).unwrap_or("none was found".into())
    }
}

/// Of a library's several names, the one that programs ask for comes first: `libmpi.so.12`.
fn libraries_in(dir: PathBuf) -> Vec<PathBuf> {
    let entries = dir.read_dir().into_iter().flatten().flatten();
    let mut files: Vec<_> = entries.map(|entry| entry.path()).filter(|file| is_core(file)).collect();
    let dots = |file: &PathBuf| file.file_name().unwrap_or_default().to_string_lossy().matches('.').count();
    files.sort_by_key(|file| (dots(file) != 2, file.clone()));
    files
}
