//! What staging tells of its result.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

use serde::Serialize;

use crate::experiment::placement::delivery::SentBy;
use crate::model::text::OsText;
use crate::stage::{Copied, START_SCRIPT};

/// A copy that was made to stay.
#[derive(Debug, Serialize)]
pub struct Kept {
    /// Its files, not counting links.
    pub files: u64,
    /// Their size.
    pub bytes: u64,
    /// The script that starts it.
    pub script: OsText,
    /// Its directory, as it was written.
    pub root: OsText,
    /// The nodes that each have their own. `None` for a single copy.
    pub nodes: Option<String>,
    /// The time to list, copy and flush its files. Discovery is not part of it.
    pub seconds: f64,
    /// What the user was told of it.
    pub warnings: Vec<String>,
    /// Whether every node had this copy already, from an earlier job.
    pub reused: bool,
    /// What carried a pack to the nodes.
    pub sent_by: Option<SentBy>,
    pub payoff: Payoff,
    /// What a start still reads where it was, if a start was traced.
    pub left_behind: Option<LeftBehind>,
}

impl Kept {
    pub(super) fn new(copied: Copied, [root, run_root]: [&Path; 2], started: Instant, warnings: Vec<String>) -> Self {
        let (script, root) = (OsText::new(run_root.join(START_SCRIPT)), OsText::new(root));
        let Copied { files, bytes } = copied;
        let (seconds, payoff) = (started.elapsed().as_secs_f64(), Payoff::default());
        Self {
            files,
            bytes,
            script,
            root,
            nodes: None,
            seconds,
            warnings,
            reused: false,
            sent_by: None,
            payoff,
            left_behind: None,
        }
    }
}

/// Whether staging saves more time than it takes. What was not measured is `None`.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Payoff {
    /// One traced start from the original.
    pub original_seconds: Option<f64>,
    /// One traced start from the copy.
    pub copy_seconds: Option<f64>,
    /// By each launch.
    pub saved_seconds: Option<f64>,
    /// Also `None` if nothing is saved.
    pub launches_to_break_even: Option<u64>,
}

/// The files that a start reads from outside its copy, less the system's own.
#[derive(Clone, Debug, Default, Serialize)]
pub struct LeftBehind {
    pub files: usize,
    pub bytes: u64,
    /// The largest first.
    pub paths: Vec<OsText>,
}

impl LeftBehind {
    /// A file that has changed since the command `began` is the program's output.
    pub(super) fn of(mut files: BTreeSet<PathBuf>, began: SystemTime) -> Self {
        files.retain(|file| file.metadata().and_then(|meta| meta.modified()).is_ok_and(|modified| modified < began));
        let mut sized: Vec<_> =
            files.into_iter().map(|file| (file.metadata().map_or(0, |meta| meta.len()), file)).collect();
        sized.sort_by_key(|(len, _)| std::cmp::Reverse(*len));
        let bytes = sized.iter().map(|(len, _)| len).sum();
        Self { files: sized.len(), bytes, paths: sized.iter().map(|(_, file)| OsText::new(file)).collect() }
    }
}
