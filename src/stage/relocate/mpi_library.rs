//! Gives the built-in program an MPI library that the loader would not choose.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use object::elf::DT_NEEDED;
use rustix::fs::{MemfdFlags, memfd_create};

use super::rpath;
use crate::binary::elf::Elf;
use crate::binary::mpi;

/// Writes `program` with the path of `library` in the place of its own MPI's name. A link of that name would break
/// the library's `$ORIGIN`, and a search path would change what the launcher and the library load.
pub(crate) fn write_copy(program: &Path, library: &Path, copy: &mut File) -> Result<()> {
    let mut write = || {
        let mut original = File::open(program)?;
        let elf = Elf::read(&original)?.context("it is no ELF file")?;
        let renamed = |tag, name: &_| (tag == DT_NEEDED && mpi::is_core(Path::new(name))).then(|| library.into());
        let patches = rpath::patches(&original, &elf, renamed).context("it has no room for another library's name")?;
        std::io::copy(&mut original, copy)?;
        anyhow::Ok(patches.iter().try_for_each(|(at, bytes)| copy.write_all_at(bytes, *at))?)
    };
    write().with_context(|| format!("cannot make a copy of {} that loads {}", program.display(), library.display()))
}

/// Such a copy, for a process that has no directory to put it in.
pub(crate) struct InMemory(File);

impl InMemory {
    pub fn new(program: &Path, library: &Path) -> Result<Self> {
        let mut copy = File::from(memfd_create("launchprobe-mpi", MemfdFlags::CLOEXEC)?);
        write_copy(program, library, &mut copy)?;
        // A file that is open for writing cannot be executed.
        Ok(Self(File::open(format!("/proc/self/fd/{}", copy.as_raw_fd()))?))
    }

    pub fn path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd()).into()
    }
}
