//! The user's program, as a rank finds it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CString, OsStr};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::{AccessFlags, access, getgid, getuid};

use super::gpu_program;
use crate::binary::listing;
use crate::binary::mpi::Mpi;
use crate::binary::shebang::Shebang;
use crate::host::deadline;
use crate::model::doctor_facts::{ProgramFacts, Protocol};
use crate::model::environment::Environment;
use crate::model::text::OsText;

const TIMEOUT: Duration = Duration::from_secs(30);
/// Of each kind of complaint, this many are reported.
const MOST: usize = 5;
/// The variables by which a launcher offers each protocol.
const OFFERS: [(&str, Protocol); 5] = [
    ("PMIX_NAMESPACE", Protocol::Pmix),
    ("PMI_FD", Protocol::Pmi),
    ("PMI_PORT", Protocol::Pmi),
    ("PMI_CONTROL_PORT", Protocol::Cray),
    ("PALS_APID", Protocol::Cray),
];

/// What a name leads to.
pub struct Found {
    /// The program and, if it is a script, then its interpreter. Or why there is none.
    files: Result<Vec<PathBuf>, String>,
    /// Why the kernel will make its processes undumpable.
    pub undumpable: Option<String>,
}

/// Finds the program as `execvp` would.
pub fn find(name: &OsText, env: &Environment) -> Found {
    let (owned, env) = (name.clone(), env.clone());
    let look = move || {
        let files = locate(&owned, &env).and_then(|program| match Shebang::of(&program) {
            Some(line) => Ok(vec![program, locate(line.name(), &env).map_err(|why| format!("its interpreter {why}"))?]),
            None => Ok(vec![program]),
        });
        Found { undumpable: files.as_ref().ok().and_then(|files| undumpable(files.last()?)), files }
    };
    let hung = || Found { files: Err(format!("{name} gave no answer in {} s", TIMEOUT.as_secs())), undumpable: None };
    deadline::within(TIMEOUT, look).unwrap_or_else(hung)
}

fn locate(name: &OsStr, env: &Environment) -> Result<PathBuf, String> {
    let shown = OsText::new(name);
    if !name.as_bytes().contains(&b'/') {
        return which::which_in(name, env.get_os("PATH"), ".")
            .map_err(|_| format!("{shown} is not on the ranks' PATH"));
    }
    let path = Path::new(name);
    match path.metadata() {
        Err(error) => Err(format!("{shown} cannot be found: {error}")),
        // On a noexec mount it is reported as that.
        Ok(found) if found.is_file() && (access(path, AccessFlags::X_OK).is_ok() || is_noexec(path)) => Ok(path.into()),
        Ok(_) => Err(format!("{shown} is not executable")),
    }
}

fn has_flag(path: &Path, flag: FsFlags) -> bool {
    statvfs(path).is_ok_and(|mount| mount.flags().contains(flag))
}

fn is_noexec(path: &Path) -> bool {
    has_flag(path, FsFlags::ST_NOEXEC)
}

fn undumpable(executable: &Path) -> Option<String> {
    let file = executable.metadata().ok()?;
    let gains = !has_flag(executable, FsFlags::ST_NOSUID) && !nix::sys::prctl::get_no_new_privs().unwrap_or(false);
    let why = if access(executable, AccessFlags::R_OK).is_err() {
        format!("has mode {:o}, so you cannot read it", file.mode() & 0o7777)
    } else if gains && file.mode() & libc::S_ISUID != 0 && file.uid() != getuid().as_raw() {
        "is set-user-ID".to_owned()
    } else if gains && file.mode() & libc::S_ISGID != 0 && file.gid() != getgid().as_raw() {
        "is set-group-ID".to_owned()
    } else if gains && !getuid().is_root() && has_capabilities(executable) {
        "has file capabilities".to_owned()
    } else {
        return None;
    };
    Some(format!("{} {why}", OsText::new(executable)))
}

fn has_capabilities(path: &Path) -> bool {
    // SAFETY: both strings end in NUL, and a size of 0 asks only for the length.
    let length = |path: CString| unsafe {
        libc::getxattr(path.as_ptr(), c"security.capability".as_ptr(), std::ptr::null_mut(), 0)
    };
    CString::new(path.as_os_str().as_bytes()).is_ok_and(|path| length(path) > 0)
}

/// Resolves the program's libraries, and adds what identifies its files to the node's `traits`.
pub fn examine(found: Found, env: &Environment, traits: &mut BTreeMap<String, String>) -> ProgramFacts {
    let files = match found.files {
        Ok(files) => files,
        Err(why) => return ProgramFacts { absent: Some(why), ..ProgramFacts::default() },
    };
    let owned = env.clone();
    let (facts, sizes) = deadline::within(TIMEOUT, move || resolve(&files, &owned)).unwrap_or_else(|| {
        let unlisted = Some(format!("its libraries gave no answer in {} s", TIMEOUT.as_secs()));
        (ProgramFacts { unlisted, ..ProgramFacts::default() }, Vec::new())
    });
    traits.extend(sizes);
    let offered = OFFERS.iter().filter(|(name, _)| env.get_os(name).is_some()).map(|&(_, protocol)| protocol);
    ProgramFacts { undumpable: found.undumpable, offered: offered.collect(), ..facts }
}

fn resolve(files: &[PathBuf], env: &Environment) -> (ProgramFacts, Vec<(String, String)>) {
    let show = |path: &PathBuf| OsText::new(path).to_string();
    let mut facts = ProgramFacts {
        interpreter: files.get(1).map(show),
        noexec: files.iter().filter(|file| is_noexec(file)).map(show).collect(),
        ..ProgramFacts::default()
    };
    let (Some(program), Some(executable)) = (files.first(), files.last()) else {
        return (facts, Vec::new());
    };
    // $ORIGIN is where the links lead.
    let executable = fs::canonicalize(executable).unwrap_or_else(|_| executable.clone());
    let listing = listing::loader_of(&executable).and_then(|loader| match loader {
        None => Ok(listing::Listing::default()),
        Some(loader) if !loader.exists() => Ok(listing::Listing { missing: vec![show(&loader)], ..Default::default() }),
        Some(_) if is_noexec(&executable) => anyhow::bail!("it is on a noexec mount"),
        Some(loader) => listing::list(&loader, &executable),
    });
    let listing = listing.unwrap_or_else(|error| {
        facts.unlisted = Some(format!("{}: {error:#}", show(&executable)));
        listing::Listing::default()
    });
    if !listing.unmapped.is_empty() {
        facts.unlisted = Some("the loader stopped at a library that it could not map".into());
    }
    // The loader's word comes first, since an image may have musl. `of_program` also sees through Python.
    let mpi = Mpi::among(&listing.libraries(), env).or_else(|| Mpi::of_program(program, env));
    let cuda_runtime = files.last().and_then(|file| gpu_program::cuda_runtime(file, &listing.libraries(), env));
    let mpi_is_gpu_aware = mpi.as_ref().and_then(|mpi| gpu_program::is_gpu_aware(mpi, &listing.libraries(), env));
    let unfound = mpi.iter().map(|mpi| &mpi.library).filter(|library| library.is_relative()).map(show);
    let missing: BTreeSet<String> = listing.missing.into_iter().chain(unfound).collect();
    let size = |path: &PathBuf| path.metadata().map_or(0, |file| file.len());
    let fingerprint = crc32fast::hash(
        format!("{:?}", listing.found.iter().map(|path| (path, size(path))).collect::<Vec<_>>()).as_bytes(),
    );
    let mut traits = vec![
        ("the program's size".to_owned(), format!("{} bytes", size(program))),
        ("the paths and sizes of its libraries".to_owned(), format!("checksum {fingerprint:08x}")),
    ];
    traits.extend(
        mpi.as_ref()
            .map(|mpi| ("MPI library".to_owned(), format!("{}, {} bytes", show(&mpi.library), size(&mpi.library)))),
    );
    facts.noexec.extend(listing.unmapped);
    let facts = ProgramFacts {
        libraries: listing.found.len(),
        cuda_runtime,
        mpi_is_gpu_aware,
        links_pmix: mpi.as_ref().is_some_and(|mpi| mpi.links_pmix),
        missing: first_few(missing.into_iter().collect()),
        mismatched: first_few(listing.mismatched),
        undefined: first_few(listing.undefined),
        mpi_library: mpi.as_ref().map(|mpi| show(&mpi.library)).unwrap_or_default(),
        mpi: mpi.map(|mpi| mpi.family),
        ..facts
    };
    (facts, traits)
}

fn first_few(mut lines: Vec<String>) -> Vec<String> {
    if lines.len() > MOST {
        let more = lines.len() - MOST;
        lines.truncate(MOST);
        lines.push(format!("and {more} more"));
    }
    lines
}
