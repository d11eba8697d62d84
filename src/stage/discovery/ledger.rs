//! Collects a rank's uses of files, once each, and sends them.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use walkdir::WalkDir;

use crate::backup::{Saver, is_disposable, is_older, is_session_dir};
use crate::model::text::OsText;
use crate::model::usage::{Access, Use};
use crate::protocol::record::Record;
use crate::protocol::sender::Sender;
use crate::stage::ownership::mark;
use crate::stage::paths;

/// A record is lost whole, so they are small.
const USES_A_RECORD: usize = 12;
/// A program that walks its input data must not flood the launcher.
const MAX_DATA_USES: usize = 200_000;
const CLOCK_SKEW: Duration = Duration::from_secs(60);

/// How a process means to change a file.
#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    /// Truncate it.
    Destroy,
    Delete,
    /// Give it another name, or give its name to another file.
    Move,
    /// Add to its end.
    Append,
    /// Perhaps not at all: Fortran opens even its input for writing.
    Maybe,
}

pub struct Ledger {
    /// A file that is younger was not there before.
    began: SystemTime,
    /// Whether to note more than changes.
    reads: bool,
    saver: Option<Saver>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Under a wrap, the program's file name until it has been executed.
    awaited: Option<OsString>,
    seen: HashSet<Use>,
    unsent: Vec<Use>,
    /// Old files that are open for writing and have not changed yet, each with whether it is saved.
    writable: HashMap<PathBuf, bool>,
    must_stop: bool,
    /// Paths that this rank cleared, so that making them does not show that they were new.
    deleted: HashSet<PathBuf>,
}

impl Ledger {
    /// Notes nothing until `awaited`, if given, is executed.
    pub fn new(awaited: Option<&Path>, reads: bool, began: SystemTime, saver: Option<Saver>) -> Self {
        let awaited = awaited.and_then(Path::file_name).map(OsString::from);
        Self { began, reads, saver, state: Mutex::new(State { awaited, ..State::default() }) }
    }

    /// Whether the call that was last noted would destroy a file that could not be saved.
    pub fn must_stop(&self) -> bool {
        std::mem::take(&mut self.state().must_stop)
    }

    /// Notes that a process was started under a name.
    pub fn executing(&self, name: &Path) {
        self.state().awaited.take_if(|awaited| name.file_name() == Some(awaited));
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes a use of a path, unless nothing is there.
    pub fn add(&self, access: Access, path: &Path) {
        let used = Use(access, OsText::new(path));
        let is_data = matches!(access, Access::Read | Access::Stat | Access::Create);
        let known =
            |state: MutexGuard<State>| state.seen.contains(&used) || is_data && state.seen.len() > MAX_DATA_USES;
        let is_read = matches!(access, Access::Execute | Access::Map | Access::Read | Access::Stat);
        let is_unwanted = is_read && (!self.reads || self.state().awaited.is_some());
        if is_unwanted || is_kernels(path) || known(self.state()) || is_read && !path.exists() {
            return;
        }
        let mut state = self.state();
        state.seen.insert(used.clone());
        state.unsent.push(used);
        // The driver may not see this node's copy, and so cannot follow a link that leads out of it.
        if matches!(access, Access::Read | Access::Execute) && is_in_copy(path) {
            state.unsent.extend(
                path.canonicalize().ok().filter(|real| !is_in_copy(real)).map(|real| Use(access, OsText::new(real))),
            );
        }
    }

    /// Notes a change that is about to be made to a path, and first has the old content saved.
    pub fn change(&self, change: Change, path: &Path) {
        let follows_link = !matches!(change, Change::Delete | Change::Move);
        let real = follows_link.then(|| path.canonicalize().ok()).flatten().or_else(|| paths::located(path));
        let Some(real) = real.filter(|real| ![path, real].iter().any(|path| is_kernels(path) || is_disposable(path)))
        else {
            return;
        };
        match real.symlink_metadata() {
            // Another rank may have deleted it.
            Err(_)
                if self.state().deleted.contains(&real) || self.saver.iter().any(|saver| saver.is_claimed(&real)) => {}
            Err(_) => self.add(Access::Create, &real),
            Ok(meta) if meta.is_dir() && change == Change::Move => {
                for entry in WalkDir::new(&real).into_iter().flatten().filter(|entry| !is_disposable(entry.path())) {
                    entry.metadata().iter().for_each(|meta| self.change_file(change, entry.path(), meta));
                }
            }
            Ok(meta) => self.change_file(change, &real, &meta),
        }
        if !follows_link && self.state().deleted.len() < MAX_DATA_USES && real.symlink_metadata().is_ok() {
            self.state().deleted.insert(real);
        }
    }

    fn change_file(&self, change: Change, path: &Path, meta: &Metadata) {
        if !(meta.is_file() || meta.is_symlink()) || !is_older(meta, self.began) || is_launchers(path, meta, self.began)
        {
            return;
        }
        let is_saved = self.saver.as_ref().is_some_and(|saver| saver.save(path, meta));
        match change {
            Change::Append => {}
            Change::Maybe => drop(self.state().writable.insert(path.to_owned(), is_saved)),
            _ if !is_saved && self.saver.as_ref().is_some_and(|saver| saver.order.stops_at_limit) => {
                self.state().must_stop = true;
                self.add(Access::Spared, path);
            }
            _ => self.overwritten(path, is_saved),
        }
    }

    fn overwritten(&self, path: &Path, is_saved: bool) {
        self.add(Access::Overwrite, path);
        if !is_saved {
            self.add(Access::Unsaved, path);
        }
    }

    /// Notes a file that was found open for writing. It may have changed already.
    pub fn found_writable(&self, path: &Path) {
        let is_old = path.metadata().and_then(|meta| meta.created()).is_ok_and(|born| born < self.began);
        if is_old && path.is_file() && !is_kernels(path) && !is_disposable(path) {
            self.state().writable.insert(path.to_owned(), false);
        }
    }

    /// Sends what is new.
    pub fn flush(&self, sender: &Sender) {
        let writable = self.state().writable.clone();
        for (path, is_saved) in writable {
            if path.metadata().and_then(|meta| meta.modified()).is_ok_and(|modified| modified > self.began) {
                self.state().writable.remove(&path);
                self.overwritten(&path, is_saved);
            }
        }
        let unsent = std::mem::take(&mut self.state().unsent);
        unsent.chunks(USES_A_RECORD).for_each(|uses| sender.send(&Record::Used(uses.to_vec())));
    }
}

fn is_in_copy(path: &Path) -> bool {
    path.ancestors().any(|dir| paths::name(dir).starts_with("launchprobe-") && mark::is_copy(dir))
}

fn is_kernels(path: &Path) -> bool {
    ["/proc", "/sys", "/dev"].iter().any(|top| path.starts_with(top)) && !path.starts_with("/dev/shm")
}

/// Whether a file is one that a launcher has just made for its ranks. A node's clock may be behind the driver's.
fn is_launchers(path: &Path, meta: &Metadata, began: SystemTime) -> bool {
    path.parent().is_some_and(|dir| dir.iter().any(is_session_dir)) && !is_older(meta, began - CLOCK_SKEW)
}
