//! Which MPI library a program will load.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::elf::Elf;
use super::listing;
use super::search::Loader;
use super::shebang::Shebang;
use crate::host::ask::{ask, find};
use crate::host::deadline;
use crate::model::environment::Environment;
use crate::model::launcher::MpiFamily;

/// Prints mpi4py's directory without importing it.
const FIND_MPI4PY: &str = "import importlib.util as u; print(u.find_spec('mpi4py').submodule_search_locations[0])";

/// For reading a program's libraries, which may lie on a filesystem that hangs.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(20);

/// An MPI library.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mpi {
    /// Its family.
    pub family: MpiFamily,
    /// Its file; only its name if the loader does not find it.
    pub library: PathBuf,
    /// Whether it links PMIx, which decides how an MPICH starts under srun.
    pub links_pmix: bool,
}

impl Mpi {
    /// The MPI that `program` links, or for Python the one that its mpi4py links.
    pub fn of_program(program: &Path, env: &Environment) -> Option<Self> {
        let mut program = if program.is_absolute() { program.to_owned() } else { find(program, env)? };
        if let Some(line) = Shebang::of(&program) {
            program = find(line.name(), env)?;
        }
        let is_python = program.file_name().and_then(OsStr::to_str).is_some_and(|name| name.starts_with("python"));
        Self::of_object(&program, env).or_else(|| is_python.then(|| Self::of_mpi4py(&program, env))?)
    }

    /// The MPI that a library is.
    pub(crate) fn of_library(library: &Path, env: &Environment) -> Option<Self> {
        Self::among(&[vec![library.to_owned()], Self::linked_by(library, env)?].concat(), env)
    }

    fn of_object(object: &Path, env: &Environment) -> Option<Self> {
        Self::among(&Self::linked_by(object, env)?, env)
    }

    pub(crate) fn linked_by(object: &Path, env: &Environment) -> Option<Vec<PathBuf>> {
        let (object, env) = (object.to_owned(), env.clone());
        deadline::within(TIMEOUT, move || {
            let object = object.canonicalize().ok()?;
            let loader = Loader::new(&std::env::current_dir().unwrap_or_default(), &env);
            Some(loader.link(&object, Elf::open(&object).ok()??, &mut HashSet::new()).libraries())
        })?
    }

    fn of_mpi4py(python: &Path, env: &Environment) -> Option<Self> {
        let answer = ask(python, &["-B", "-c", FIND_MPI4PY], env)?;
        let modules = fs::read_dir(answer.lines().last()?).ok()?.flatten().filter(|entry| {
            entry.file_name().to_str().is_some_and(|name| name.starts_with("MPI.") && name.ends_with(".so"))
        });
        let mut found: Vec<_> = modules.filter_map(|entry| Self::of_object(&entry.path(), env)).collect();
        // A wheel has a module for each ABI, and uses the one whose library is there.
        if found.len() > 1 {
            found.retain(|mpi| mpi.library.is_absolute());
        }
        found.pop().filter(|last| found.iter().all(|other| other.family == last.family))
    }

    /// Reads the output of `ldd`.
    pub fn of_listing(text: &str, env: &Environment) -> Option<Self> {
        Self::among(&listing::parse(text, "").libraries(), env)
    }

    /// The MPI among a program's libraries, each a path or, if it was not found, a name.
    pub(crate) fn among(libraries: &[PathBuf], env: &Environment) -> Option<Self> {
        let links = |prefix| libraries.iter().any(|library| file_name(library).starts_with(prefix));
        let library = libraries.iter().find(|library| is_core(library))?.clone();
        let family = if links("libopen-pal") || links("libmpi.so.40") || links("libmpi_ibm") {
            MpiFamily::OpenMpi
        } else if is_cray(file_name(&library)) || library.starts_with("/opt/cray") {
            MpiFamily::Cray
        } else if is_intel(&library, env) {
            MpiFamily::Intel
        } else {
            MpiFamily::Mpich
        };
        // Intel MPI loads the library that it is told to.
        let told =
            ["I_MPI_PMI", "I_MPI_PMI_LIBRARY"].iter().filter_map(|name| env.get(name)).any(|it| it.contains("pmix"));
        Some(Self { family, library, links_pmix: links("libpmix.") || family == MpiFamily::Intel && told })
    }
}

fn file_name(library: &Path) -> &str {
    library.file_name().and_then(OsStr::to_str).unwrap_or_default()
}

/// Whether a library is an MPI, or one of its language bindings.
pub(crate) fn is_mpi(library: &Path) -> bool {
    file_name(library).starts_with("libmpi")
}

/// Whether a library is MPI itself, and not a language binding.
pub(crate) fn is_core(library: &Path) -> bool {
    let name = file_name(library);
    is_cray(name) || ["libmpi.so", "libmpich.so", "libmpi_abi.so", "libmpi_ibm.so"].iter().any(|n| name.starts_with(n))
}

/// Cray names its library after the compiler.
fn is_cray(name: &str) -> bool {
    let compiler = name.strip_prefix("libmpi_").or(name.strip_prefix("libmpich_")).unwrap_or_default();
    ["cray", "gnu", "intel", "nvidia", "amd", "aocc"].iter().any(|known| compiler.starts_with(known))
}

fn is_intel(library: &Path, env: &Environment) -> bool {
    env.get_os("I_MPI_ROOT").is_some_and(|root| library.starts_with(root))
        || library.is_absolute() && library.ancestors().skip(2).take(3).any(|dir| dir.join("bin/impi_info").exists())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn family(listing: &str) -> Option<MpiFamily> {
        Mpi::of_listing(listing, &[("I_MPI_ROOT", "/sw/impi")].into_iter().collect()).map(|mpi| mpi.family)
    }

    #[test]
    fn tells_the_families_apart() {
        assert_eq!(family("\tlibmpi.so.40 => not found\n"), Some(MpiFamily::OpenMpi));
        assert_eq!(family("\tlibmpi.so.12 => /sw/a b/libmpi.so.12 (0x7f)\n"), Some(MpiFamily::Mpich));
        assert_eq!(family("\tlibmpi.so.12 => /sw/impi/lib/libmpi.so.12 (0x7f)\n"), Some(MpiFamily::Intel));
        assert_eq!(family("\tlibmpi_gnu_123.so.12 => /x/libmpi_gnu_123.so.12 (0x7f)\n"), Some(MpiFamily::Cray));
        assert_eq!(
            family("\tlibmpi.so.12 => /a/libmpi.so.12 (0x1)\n\tlibopen-pal.so.13 => /a/libopen-pal.so.13 (0x2)"),
            Some(MpiFamily::OpenMpi)
        );
        assert_eq!(family("\tlibmpfr.so.6 => /lib/libmpfr.so.6 (0x7f)\n"), None);
    }
}
