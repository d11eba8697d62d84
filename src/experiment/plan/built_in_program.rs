//! Finds the `launchprobe-mpi` that suits an environment.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::intended_mpi::IntendedMpi;
use super::site::Site;
use crate::binary::abi::Abi;
use crate::binary::mpi::Mpi;
use crate::binary::search::Loader;
use crate::experiment::trial::shell_lines::run_lines;
use crate::host::deadline;
use crate::launch::Choice;
use crate::model::built_in::Description;
use crate::model::environment::Environment;
use crate::stage::relocate::mpi_library::InMemory;

const NAME: &str = "launchprobe-mpi";
const DEADLINE: Duration = Duration::from_secs(120);
const BUILD_ONE: &str = "in launchprobe's source, build one with 'env/build-probe /path/to/mpicc NAME'";

/// A build of the built-in program, and the MPI under which it is to run.
#[derive(Clone, PartialEq)]
pub(crate) struct BuiltInProgram {
    pub path: PathBuf,
    pub mpi: Option<Mpi>,
    /// Whether the loader would not choose that MPI's library, so that the ranks run a copy which names it.
    pub needs_copy: bool,
    /// The first line of its MPI's own description, unless asking would use up a first run.
    pub library: Option<String>,
}

impl BuiltInProgram {
    /// The file that was `asked` for, or else the best of those installed beside launchprobe, of that name if any.
    pub fn find(site: &Site, asked: Option<&Path>, choice: &Choice, env: &Environment) -> Result<Self> {
        let candidates = match asked.map(|path| site.cwd.join(path)).filter(|path| path.is_file()) {
            Some(path) => vec![Self::as_linked(path, env)],
            None => Self::fitting(site, asked, choice, env)?,
        };
        let mut first_error = None;
        for candidate in candidates {
            match (!site.spares_first_run).then(|| candidate.describe(site, env)).transpose() {
                Ok(library) => return Ok(Self { library, ..candidate }),
                Err(error) => drop(first_error.get_or_insert(error)),
            }
        }
        Err(first_error.context("no built-in program was tried")?)
    }

    fn as_linked(path: PathBuf, env: &Environment) -> Self {
        Self { mpi: Mpi::of_program(&path, env), path, needs_copy: false, library: None }
    }

    /// Best first, and never none.
    fn fitting(site: &Site, name: Option<&Path>, choice: &Choice, env: &Environment) -> Result<Vec<Self>> {
        let mut files = installed(&site.exe);
        if let Some(name) = name.map(Path::display) {
            files.retain(|file| file.ends_with(format!("{NAME}-{name}")));
            ensure!(!files.is_empty(), "the --mpi-probe {name} does not exist. Check its path, or {BUILD_ONE}");
        }
        ensure!(
            !files.is_empty(),
            "the built-in program, {NAME}, is not installed beside {}, as after a build with --no-default-features. \
             Give your own program after '--', install launchprobe with an MPI, or name a probe with --mpi-probe",
            site.exe.display()
        );
        let (cwd, choice, env, abis) = (site.cwd.clone(), choice.clone(), env.clone(), abi_names(&files));
        let found = deadline::within(DEADLINE, move || {
            let meant = IntendedMpi::by(&choice, &env);
            (Self::pairs(files, &meant, &cwd, &env), meant)
        });
        let (mut candidates, meant) = found.context("the search for an MPI library hangs. Check LD_LIBRARY_PATH")?;
        candidates.sort_by_cached_key(|one| Reverse(one.mpi.as_ref().map(|mpi| meant.likeness(mpi))));
        // A library that is only a name was not found.
        let fits = |mpi: &Mpi| mpi.library.is_absolute() && (name.is_some() || meant.fits(mpi));
        candidates.retain(|one| one.mpi.as_ref().is_none_or(fits));
        if candidates.is_empty() {
            bail!(
                "no built-in program fits the MPI in use ({}). Those installed are for the ABIs of {abis}. Load such \
                 an MPI's module, give your own program after '--', or {BUILD_ONE}",
                meant.describe()
            );
        }
        Ok(candidates)
    }

    /// Each library at hand with the file that loads it by itself, or else with one of its ABI; then the other files.
    fn pairs(files: Vec<PathBuf>, meant: &IntendedMpi, cwd: &Path, env: &Environment) -> Vec<Self> {
        let files: Vec<_> = files.into_iter().map(|file| (Abi::of(&file), Self::as_linked(file, env))).collect();
        let mut pairs = Vec::new();
        for library in meant.libraries(&Loader::new(cwd, env), env) {
            let abi = Abi::of(&library);
            let loads_it = |one: &Self| one.mpi.as_ref().is_some_and(|mpi| is_same_file(&mpi.library, &library));
            if let Some(linked) = files.iter().find(|(_, one)| loads_it(one)) {
                pairs.push(linked.clone());
            } else if let Some((_, one)) = files.iter().find(|(own, _)| own.is_some() && *own == abi)
                && let mpi @ Some(_) = Mpi::of_library(&library, env)
            {
                pairs.push((abi, Self { mpi, needs_copy: true, ..one.clone() }));
            }
        }
        let rest: Vec<_> = files.into_iter().filter(|file| !pairs.contains(file)).collect();
        pairs.extend(rest);
        // An MPI that has the standard ABI too reaches it through a layer of translation.
        pairs.sort_by_key(|(abi, _)| *abi == Some(Abi::Standard));
        pairs.into_iter().map(|(_, one)| one).collect()
    }

    fn describe(&self, site: &Site, env: &Environment) -> Result<String> {
        // The run has no directory yet.
        let renamed = self.mpi.as_ref().filter(|_| self.needs_copy);
        let copy = renamed.map(|mpi| InMemory::new(&self.path, &mpi.library)).transpose()?;
        let mut command = Command::new(copy.as_ref().map_or(self.path.clone(), InMemory::path));
        command.arg("--describe").env_clear().envs(&env.0);
        let path = self.path.display();
        let output = run_lines(site, command, DEADLINE).with_context(|| {
            let under = self.mpi.as_ref().map(|mpi| format!(" with {}", mpi.library.display())).unwrap_or_default();
            format!("{path} does not start{under}. Load all the modules of that MPI, or {BUILD_ONE}")
        })?;
        let description = output.lines().find_map(|line| serde_json::from_str::<Description>(line).ok());
        let description =
            description.with_context(|| format!("{path} is not a {NAME}. Give your own program after '--'"))?;
        ensure!(
            description.version == env!("CARGO_PKG_VERSION"),
            "{path} belongs to launchprobe {}, and this is {}. Build it again with env/build-probe",
            description.version,
            env!("CARGO_PKG_VERSION")
        );
        Ok(description.library.lines().next().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" "))
    }
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}

/// The ABIs for which a built-in program lies beside `exe`.
pub(crate) fn installed_abis(exe: &Path) -> String {
    abi_names(&installed(exe))
}

fn abi_names(files: &[PathBuf]) -> String {
    let abis: BTreeSet<_> = files.iter().map(|file| Abi::of(file)).collect();
    let names: Vec<_> = abis.into_iter().map(|abi| abi.map_or("another MPI", Abi::name)).collect();
    if names.is_empty() { "none".into() } else { names.join(", ") }
}

/// `launchprobe-mpi`, then each `launchprobe-mpi-NAME`.
fn installed(exe: &Path) -> Vec<PathBuf> {
    let is_probe = |path: &PathBuf| {
        let suffix = path.file_name().and_then(|name| name.to_str()?.strip_prefix(NAME));
        suffix.is_some_and(|suffix| suffix.is_empty() || suffix.starts_with('-')) && which::which(path).is_ok()
    };
    let entries = exe.parent().and_then(|dir| dir.read_dir().ok()).into_iter().flatten().flatten();
    let mut probes: Vec<PathBuf> = entries.map(|entry| entry.path()).filter(is_probe).collect();
    probes.sort();
    probes
}
