//! Work on a node around the trials. None of it calls MPI.

pub mod location_check;
pub(crate) mod network;
pub mod node_health;
pub(crate) mod receive;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use walkdir::WalkDir;

use crate::host::{cache, state};
use crate::model::location::CacheState;
use crate::model::text::OsText;
use crate::protocol::node_error::NodeError;
use crate::protocol::node_task::{Files, NodeReply, NodeTask};
use crate::stage::ownership::reuse::open_to_group;
use crate::stage::{self, Leftovers};
use location_check::{ping_all, view_all};
use node_health::check_node_health;

/// Does a task on this node.
pub(crate) fn perform(task: &NodeTask, on_first_node: bool) -> Result<NodeReply, NodeError> {
    let done = match task {
        NodeTask::CheckLocations(dirs) => return Ok(NodeReply::Views(view_all(dirs, on_first_node))),
        NodeTask::Cache { files, evict, timeout } => {
            return reach(files, *timeout).map(|()| NodeReply::Cache(set_cache(files, *evict)));
        }
        NodeTask::NodeHealth(request) => return Ok(NodeReply::Health(check_node_health(request))),
        NodeTask::FreePort => return Ok(NodeReply::Port(network::free_port()?)),
        NodeTask::Reach(ring) => return Ok(NodeReply::Reached(network::reach(ring)?)),
        NodeTask::State => return Ok(NodeReply::State(Box::new(state::read()))),
        NodeTask::MakeDir(dir) => fs::create_dir_all(dir.path()).map_err(Into::into),
        NodeTask::Claim(root, owner) => stage::claim(root.path(), owner),
        NodeTask::Unpack { pack, root } => unpack(pack.path(), root.path()),
        NodeTask::FindCopies(dir, names) => return receive::find_copies(dir, names),
        NodeTask::Receive(delivery) => receive::receive(delivery),
        NodeTask::Abandon(dirs, owner) => receive::abandon(dirs, owner),
        NodeTask::Mix { plan, root } => mix(plan, root),
        NodeTask::Keep(roots) => for_each(roots, stage::keep),
        NodeTask::KeepForGroup(roots) => for_each(roots, |root| open_to_group(root).and_then(|()| stage::keep(root))),
        NodeTask::Remove(roots) => for_each(roots, stage::remove),
        NodeTask::RemoveLeftovers(run) => {
            let left: Vec<_> = Leftovers::all().into_iter().filter(|left| left.run() == run).collect();
            Leftovers::remove(&left, false).map(drop)
        }
    };
    Ok(done.map(|()| NodeReply::Done)?)
}

/// Goes on after a failure, and gives the first.
fn for_each(roots: &[OsText], action: fn(&Path) -> Result<()>) -> Result<()> {
    roots.iter().map(|root| action(root.path())).fold(Ok(()), Result::and)
}

fn unpack(pack: &Path, root: &Path) -> Result<()> {
    let mut file = File::open(pack).with_context(|| format!("cannot open {}", pack.display()))?;
    stage::unpack(&mut file, root).map(drop)
}

/// A hang shows here in seconds, where the deadline for all the files is minutes.
fn reach(files: &Files, timeout: Duration) -> Result<(), NodeError> {
    let (Files::Below(path) | Files::OriginalsOf(path) | Files::Listed(path)) = files;
    match (ping_all(std::slice::from_ref(path), timeout).pop(), files) {
        (Some(Err(problem)), Files::Below(_) | Files::OriginalsOf(_)) => Err(problem),
        (Some(Err(NodeError::Hung(_, waited))), Files::Listed(_)) => Err(NodeError::Hung(Some(path.clone()), waited)),
        _ => Ok(()),
    }
}

fn mix(plan: &OsText, root: &OsText) -> Result<()> {
    let plan = fs::read(plan.path()).with_context(|| format!("cannot read {plan}"))?;
    serde_json::from_slice::<stage::Mix>(&plan)?.arrange(root)
}

fn set_cache(files: &Files, evict: bool) -> CacheState {
    let below = |root: &OsText| {
        let entries = WalkDir::new(root.path()).into_iter().flatten();
        entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path)
    };
    let files: Vec<PathBuf> = match files {
        Files::Below(root) => below(root).collect(),
        Files::OriginalsOf(root) => {
            let originals =
                below(root).filter_map(|file| Some(Path::new("/").join(file.strip_prefix(root.path()).ok()?)));
            originals.filter(|file| file.is_file()).collect()
        }
        Files::Listed(list) => {
            let list = fs::read(list.path()).unwrap_or_default();
            list.split(|&byte| byte == 0)
                .filter(|path| !path.is_empty())
                .map(|path| OsStr::from_bytes(path).into())
                .collect()
        }
    };
    match evict {
        _ if files.is_empty() => CacheState::Unverifiable,
        true => cache::evict(&files),
        false => cache::warm(&files),
    }
}
