//! Writes the directories and files of a copy, and makes them durable.

use std::fs::{self, File, FileTimes, Metadata};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Once};
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, bail};
use bytesize::ByteSize;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;
use nix::sys::statfs::{self, statfs};
use nix::sys::statvfs::statvfs;
use nix::unistd::syncfs;
use serde::{Deserialize, Serialize};

use super::file_bytes::check_cancel;
use crate::host::parallel;
use crate::stage::paths;

/// From this many files on, a local disk is quicker to flush whole than file by file.
const MANY_FILES: u64 = 400;
const FLUSH_EVERY: Duration = Duration::from_millis(250);
/// What a directory, a link or the end of a file is reckoned to take.
const BLOCK: u64 = 4096;
const NO_ROOM: &str = "free some space, choose another location, or leave files in place with --exclude";

/// What a copy keeps of a file's or a directory's attributes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Attributes {
    mode: u32,
    /// Python trusts a `.pyc` file only while the source's modification time is unchanged.
    modified: SystemTime,
}

impl From<&Metadata> for Attributes {
    fn from(meta: &Metadata) -> Self {
        // The copy has a new owner, who must be able to do what the user could, and to delete the copy.
        let as_owner = if meta.is_dir() { 0o700 } else { 0o400 | u32::from(meta.mode() & 0o111 != 0) << 6 };
        Self { mode: meta.mode() & 0o777 | as_owner, modified: meta.modified().unwrap_or(UNIX_EPOCH) }
    }
}

impl Attributes {
    /// For a file that has no original.
    pub fn new(mode: u32) -> Self {
        Self { mode, modified: SystemTime::now() }
    }

    fn apply(self, file: &File, has_mode: bool) -> io::Result<()> {
        if !has_mode {
            file.set_permissions(fs::Permissions::from_mode(self.mode & 0o777))?;
        }
        file.set_times(FileTimes::new().set_modified(self.modified))
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Size {
    pub files: u64,
    pub bytes: u64,
    /// Directories and links.
    pub others: u64,
}

impl Size {
    /// Refuses a directory whose filesystem has no room for the copy.
    fn check(self, dir: &Path) -> Result<()> {
        // If the filesystem gives no figures, a lack of room shows when writing.
        let Ok(room) = statvfs(dir) else { return Ok(()) };
        let names = self.files + self.others;
        let (needed, free) =
            (self.bytes + names * BLOCK / 2, room.blocks_available().saturating_mul(room.fragment_size()));
        if room.blocks() > 0 && needed > free {
            let [needed, free] = [needed, free].map(|bytes| ByteSize(bytes).display().si());
            bail!("not enough space in {}: the copy needs {needed}, and {free} is free; {NO_ROOM}", dir.display());
        }
        if room.files() > 0 && names > room.files_available() {
            let free = room.files_available();
            bail!(
                "not enough space in {}: the copy needs {names} inodes, and {free} are free; {NO_ROOM}",
                dir.display()
            );
        }
        Ok(())
    }
}

/// A claimed directory that is being filled.
pub struct Writer<'a> {
    root: &'a Path,
    /// Whether `root` is on one of this node's disks.
    pub on_disk: bool,
    flush_whole: bool,
    /// Open from the start, since syncfs reports only the errors since the open.
    handle: File,
    umask: u32,
    cancel: &'a AtomicBool,
}

impl<'a> Writer<'a> {
    pub fn new(root: &'a Path, size: Size, cancel: &'a AtomicBool) -> Result<Self> {
        size.check(root.parent().unwrap_or(root))?;
        // With a handler, a limit on file size is an error like a quota, and not the end of the process.
        static HANDLED: Once = Once::new();
        HANDLED.call_once(|| drop(signal_hook::flag::register(libc::SIGXFSZ, Arc::default())));
        // On other filesystems syncfs may do nothing, or wait for every other job's data.
        let local = [statfs::EXT4_SUPER_MAGIC, statfs::XFS_SUPER_MAGIC, statfs::BTRFS_SUPER_MAGIC];
        let on_disk = statfs(root).is_ok_and(|found| local.contains(&found.filesystem_type()));
        let umask = procfs::process::Process::myself()
            .and_then(|process| process.status())
            .ok()
            .and_then(|status| status.umask);
        let handle = File::open(root).with_context(|| format!("cannot open {}", root.display()))?;
        Ok(Self {
            root,
            handle,
            on_disk,
            flush_whole: on_disk && size.files >= MANY_FILES,
            umask: umask.unwrap_or(0o777),
            cancel,
        })
    }

    /// Runs `work` while a thread flushes what has been written so far, which leaves `finish` little to do.
    pub fn flushing<T>(&self, work: impl FnOnce() -> T) -> T {
        let Some(root) = File::open(self.root).ok().filter(|_| self.flush_whole) else { return work() };
        let (working, done) = mpsc::channel::<()>();
        thread::scope(|scope| {
            // An error shows again in `finish`, which has a descriptor of its own.
            let _ = thread::Builder::new().spawn_scoped(scope, move || {
                while done.recv_timeout(FLUSH_EVERY) == Err(RecvTimeoutError::Timeout) && syncfs(&root).is_ok() {}
            });
            let result = work();
            drop(working);
            result
        })
    }

    pub fn path(&self, original: &Path) -> PathBuf {
        paths::under(self.root, original)
    }

    /// Says what failed, and for a full disk or quota what to do.
    pub fn failed(&self, original: &Path, error: io::Error) -> anyhow::Error {
        let location = self.root.parent().unwrap_or(self.root).display();
        match error.raw_os_error() {
            Some(libc::ENOSPC | libc::EDQUOT) => anyhow!("not enough space in {location}: {error}; {NO_ROOM}"),
            _ => anyhow!("cannot copy {} to {location}: {error}", original.display()),
        }
    }

    /// Makes the directories, all of one depth at a time.
    pub fn make_dirs(&self, dirs: &[(&Path, Attributes)]) -> Result<()> {
        let mut dirs: Vec<_> =
            dirs.iter().map(|(dir, _)| (dir.components().count(), *dir)).filter(|(depth, _)| *depth > 1).collect();
        dirs.sort_by_key(|(depth, _)| *depth);
        for level in dirs.chunk_by(|a, b| a.0 == b.0) {
            parallel::try_map(level, |(_, dir)| {
                check_cancel(self.cancel)
                    .and_then(|()| fs::create_dir(self.path(dir)))
                    .map_err(|error| self.failed(dir, error))
            })?;
        }
        Ok(())
    }

    /// Creates the file `name`, relative to `dir`, and has `fill` write the content.
    pub fn file(
        &self,
        dir: impl AsFd,
        name: &Path,
        attributes: Attributes,
        fill: impl FnOnce(&File) -> io::Result<()>,
    ) -> io::Result<()> {
        let flags = OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let file = File::from(openat(dir, name, flags, Mode::from_bits_truncate(attributes.mode & 0o777))?);
        fill(&file)?;
        attributes.apply(&file, attributes.mode & self.umask == 0)?;
        if self.flush_whole { Ok(()) } else { file.sync_all() }
    }

    /// Sets the directories' attributes, which writing in the directories changed, and flushes.
    pub fn finish(&self, dirs: &[(&Path, Attributes)]) -> Result<()> {
        let finish = |(dir, attributes): &(&Path, Attributes)| {
            check_cancel(self.cancel)?;
            let file = File::open(self.path(dir))?;
            // The root stays closed to others.
            if dir.parent().is_some() {
                attributes.apply(&file, false)?;
            }
            match if self.flush_whole { Ok(()) } else { file.sync_all() } {
                // Not every filesystem flushes directories.
                Err(error) if error.raw_os_error() == Some(libc::EINVAL) => Ok(()),
                result => result,
            }
        };
        parallel::try_map(dirs, |dir| finish(dir).map_err(|error| self.failed(dir.0, error)))?;
        if self.flush_whole {
            syncfs(&self.handle).map_err(|errno| self.failed("its files".as_ref(), errno.into()))?;
        }
        Ok(())
    }
}
