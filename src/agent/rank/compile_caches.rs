//! Finds the compile caches that a rank's program has used, and the lock for which the rank waits.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use walkdir::WalkDir;

use crate::host::processes::READ_TIMEOUT;
use crate::host::{deadline, mounts};
use crate::model::compile_cache::{COMPILERS, CompileCache};
use crate::model::environment::Environment;
use crate::model::stuck::Stuck;
use crate::model::text::OsText;

/// A torch extension's lock is `PYTHON/NAME/lock`.
const LOCK_DEPTH: usize = 3;

pub(super) struct CacheDirs {
    /// In the order of [`COMPILERS`].
    dirs: [Option<PathBuf>; COMPILERS.len()],
    cwd: PathBuf,
    began: SystemTime,
}

/// Whether a rank is polling for a lock file to go, which it does for ever if that file's maker was killed.
pub(super) fn waits_for_lock(stuck: &Stuck) -> bool {
    stuck.stack.iter().any(|frame| frame.contains("file_baton.py"))
}

impl CacheDirs {
    pub fn of(env: &Environment, cwd: &Path) -> Self {
        let dirs = COMPILERS.each_ref().map(|compiler| compiler.dir(env).map(|dir| cwd.join(dir)));
        Self { dirs, cwd: cwd.to_owned(), began: SystemTime::now() }
    }

    /// Those that exist, of the compilers among the `loaded` files.
    pub fn in_use(&self, loaded: &[PathBuf], finds_locks: bool) -> Vec<CompileCache> {
        let began = self.began;
        let loaded = COMPILERS.iter().zip(&self.dirs).filter(|(compiler, _)| compiler.is_among(loaded));
        let works = loaded.map(|(compiler, dir)| {
            let dir = dir.clone().unwrap_or_else(|| self.cwd.join("__pycache__"));
            move || {
                let filesystem = dir.is_dir().then(|| mounts::identify(&dir).ok())??;
                Some(CompileCache {
                    name: compiler.name.into(),
                    variable: compiler.variable.into(),
                    stale_lock: finds_locks.then(|| lock_older_than(began, &dir)).flatten().map(OsText::new),
                    dir: OsText::new(dir),
                    shared: !filesystem.node_local,
                    filesystem: filesystem.kind,
                })
            }
        });
        deadline::all_within(READ_TIMEOUT, works).into_iter().flatten().flatten().collect()
    }
}

fn lock_older_than(began: SystemTime, dir: &Path) -> Option<PathBuf> {
    let entries = WalkDir::new(dir).max_depth(LOCK_DEPTH).into_iter().flatten();
    let locks = entries.filter(|entry| entry.file_name() == "lock");
    let aged: Vec<_> =
        locks.filter_map(|lock| Some((lock.metadata().ok()?.modified().ok()?, lock.into_path()))).collect();
    // With a younger lock about, the rank may be waiting for a compiler that is at work.
    aged.into_iter().max().filter(|(modified, _)| *modified < began).map(|(_, lock)| lock)
}
