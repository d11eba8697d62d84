//! Puts a stack's copy at a location, on every node that needs its own, and takes it away again.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};

use super::delivery::Sending;
use super::nodes::{NodesFailed, all_succeeded, ask_here};
use super::scratch::Scratch;
use crate::agent::node_tasks::location_check::ping_all;
use crate::config::values::At;
use crate::experiment::context::Context;
use crate::experiment::halt::Halt;
use crate::experiment::plan::site::Site;
use crate::host::deadline;
use crate::journal::run::{Entry, Staged};
use crate::model::text::OsText;
use crate::protocol::node_error::NodeError;
use crate::protocol::node_task::{Delivery, Health, HealthRequest, NodeTask, Route, done, node_health};
use crate::stage::pack::{self, Effort};
use crate::stage::{self, Copied, Existing, Manifest, Relocation};

/// For making or removing a directory.
const TIMEOUT: Duration = Duration::from_secs(60);
/// A name can have 255 bytes.
pub(crate) const LONGEST_PADDING: usize = 220;
/// A filesystem that is slower than this is taken to hang.
const SLOWEST_BYTES_A_SECOND: u64 = 1 << 20;
const SLOWEST_FILES_A_SECOND: u64 = 10;

/// How long it may take to write, read or remove all of a copy.
pub(crate) fn timeout_for(manifest: Option<&Manifest>) -> Duration {
    manifest.map_or(TIMEOUT + Duration::from_secs(600), |manifest| {
        timeout_for_size(Copied { files: manifest.files().len() as u64, bytes: manifest.bytes() })
    })
}

pub(crate) fn timeout_for_size(size: Copied) -> Duration {
    TIMEOUT + Duration::from_secs(size.bytes / SLOWEST_BYTES_A_SECOND + size.files / SLOWEST_FILES_A_SECOND)
}

/// Fills a claimed directory with a copy, which gets a `start` if it is to be kept. At its deadline it stops writing.
pub(crate) fn write_copy(site: &Site, manifest: Arc<Manifest>, roots: [&Path; 2], keep: bool) -> Result<Copied> {
    let ([write_root, run_root], timeout) = (roots.map(PathBuf::from), timeout_for(Some(&manifest)));
    deadline::stoppable(
        roots[0],
        timeout,
        || Halt::check(site).is_err(),
        move |stop| {
            let copied = stage::copy(&manifest, &write_root, &run_root, stop)?;
            if keep && !stop.load(Ordering::Relaxed) {
                stage::write_start_script(&manifest, &write_root, &run_root)?;
            }
            Ok(copied)
        },
    )
}

/// One stack's copy at one location.
#[derive(Clone, Debug)]
pub struct Copy {
    pub stack: usize,
    pub location: String,
    pub write_root: OsText,
    /// Another path to the same directory, if the location has `via=`.
    pub run_root: OsText,
    pub relocation: Relocation,
    /// Whether each node has its own, which only a task on that node can reach.
    pub on_nodes: bool,
    /// Whether this run made the copy, and may remove it.
    pub owned: bool,
    /// Whether all its files were written.
    pub is_whole: bool,
}

/// The copies that exist now, and what each stack's copies hold.
#[derive(Default)]
pub(crate) struct Copies {
    manifests: BTreeMap<usize, Arc<Manifest>>,
    list: Vec<Copy>,
    /// How many have been made, so that no name is used twice.
    made: u32,
}

impl Copies {
    pub fn all(&self) -> &[Copy] {
        &self.list
    }

    pub fn find(&self, stack: usize, location: &str) -> Option<&Copy> {
        self.list.iter().find(|copy| copy.stack == stack && copy.location == location)
    }

    pub fn set_manifest(&mut self, stack: usize, manifest: Manifest) {
        self.manifests.insert(stack, Arc::new(manifest));
    }

    /// Stops tracking every copy, and leaves each as it is.
    pub fn forget(&mut self) {
        self.list.clear();
    }

    /// Makes each stack's copy at each location that is not retired.
    pub fn make_all(&mut self, cx: &mut Context, scratch: &mut Scratch) -> Result<()> {
        for at in cx.design.locations.clone() {
            for stack in 0..cx.design.stacks.len() {
                if cx.store.run.is_retired(&at.name) {
                    break;
                }
                let Err(error) = self.make(cx, scratch, stack, &at).and_then(|copy| Self::check_seen(cx, &copy)) else {
                    continue;
                };
                cx.check_halt()?;
                // One of the usual places need not have room, and the rest still compare.
                let is_usual = cx.design.settings.compare.at.is_empty() && cx.design.locations.len() > 1;
                let is_partial =
                    |failed: &NodesFailed| failed.worked_on_some || failed.problems.iter().any(|(_, it)| it.is_hang());
                if is_usual
                    || error.downcast_ref().is_some_and(is_partial)
                    || error.downcast_ref().is_some_and(NodeError::is_hang)
                {
                    cx.retire(&at.name, format!("{error:#}"))?;
                    // What has filled a disk must not stay there during the trials.
                    self.release(cx, false, |copy| copy.location == at.name)?;
                } else {
                    return Err(error.context(format!("cannot stage on location {}", at.name)));
                }
            }
        }
        Ok(())
    }

    /// Fails unless every node sees a copy that the driver wrote, or found. Nothing looks through an
    /// alias any earlier, since DVS would remember that the name was missing.
    fn check_seen(cx: &Context, copy: &Copy) -> Result<()> {
        let shape = cx.design.largest();
        let nodes = cx.nodes(copy.stack, &shape)?;
        if copy.on_nodes || !nodes.are_remote() && copy.run_root == copy.write_root {
            return Ok(());
        }
        let request = HealthRequest { launch: None, dirs: vec![copy.run_root.clone()], timeout: cx.timeout() };
        let replies = nodes.query(node_health(request), TIMEOUT)?;
        let seen = |health: Result<Health, NodeError>| health?.dirs.pop().unwrap_or(Ok(()));
        all_succeeded(&replies.into_iter().map(|(node, health)| (node, seen(health))).collect()).map_err(|error| {
            let fix = match copy.run_root == copy.write_root {
                _ if !error.problems.iter().any(|(_, problem)| *problem == NodeError::Missing) => return error.into(),
                true => "if each node has its own directory, add ',local' to the location",
                false => "via= must be another path to the same directory",
            };
            anyhow::Error::new(error).context(format!("the copy is not seen at {} ({fix})", copy.run_root))
        })
    }

    /// Makes one more copy, and notes its cost.
    pub fn make(&mut self, cx: &mut Context, scratch: &mut Scratch, stack: usize, at: &At) -> Result<Copy> {
        if at.existing { self.adopt(cx, stack, at) } else { self.make_padded(cx, scratch, stack, at, 0) }
    }

    /// As [`Copies::make`], with a name that is longer by `padding` bytes.
    pub fn make_padded(
        &mut self,
        cx: &mut Context,
        scratch: &mut Scratch,
        stack: usize,
        at: &At,
        padding: usize,
    ) -> Result<Copy> {
        cx.user.doing(&format!("staging on {}", at.name));
        let manifest = self.manifest(stack).context("the program's files have not been listed")?;
        self.made += 1;
        let name = format!("launchprobe-{}-{}{}", cx.design.site.run_id, self.made, "_".repeat(padding));
        let run_root = at.via.as_ref().unwrap_or(&at.dir).join(&name);
        let mut copy = Copy {
            stack,
            location: at.name.clone(),
            write_root: OsText::new(at.dir.join(&name)),
            relocation: manifest.relocation(&run_root),
            run_root: OsText::new(run_root),
            on_nodes: Self::is_on_nodes(cx, at)?,
            owned: true,
            is_whole: false,
        };
        let started = Instant::now();
        // Listed first, so that whatever becomes of it, it is removed.
        self.list.push(copy.clone());
        let copied = if copy.on_nodes {
            Self::copy_to_nodes(cx, scratch, manifest, &copy)
        } else {
            Self::copy_from_driver(cx, manifest, &copy)
        }?;
        self.list.last_mut().into_iter().chain([&mut copy]).for_each(|copy| copy.is_whole = true);
        cx.store.append(Entry::Staged(Staged {
            variant: cx.stack(stack)?.name.clone(),
            location: at.name.clone(),
            root: copy.write_root.clone(),
            files: copied.files,
            bytes: copied.bytes,
            seconds: started.elapsed().as_secs_f64(),
        }))?;
        Ok(copy)
    }

    /// `None` where nothing is copied, and the program's files could not be listed.
    pub fn manifest(&self, stack: usize) -> Option<Arc<Manifest>> {
        self.manifests.get(&stack).cloned()
    }

    /// Removes the copies that this run made and `select` picks, or marks the whole ones to be kept.
    pub fn release(&mut self, cx: &mut Context, keep: bool, select: impl Fn(&Copy) -> bool) -> Result<()> {
        let released: Vec<Copy> = self.list.extract_if(.., |copy| copy.owned && select(copy)).collect();
        // One at a time, so that a location that hangs does not keep the others' copies.
        for copy in released {
            let keep = keep && copy.is_whole;
            let task = if keep { NodeTask::Keep } else { NodeTask::Remove };
            match self.tell_holders(cx, &copy, task(vec![copy.write_root.clone()])) {
                Ok(()) if keep => cx.user.tell(&format!("Kept the copy on {}: {}", copy.location, copy.write_root)),
                Ok(()) => {}
                Err(error) => warn_of_leftover(cx, copy.write_root.path(), &error)?,
            }
        }
        Ok(())
    }

    /// Has a task done on a copy: on every node, or by the driver if they share it.
    pub fn tell_holders(&self, cx: &Context, copy: &Copy, task: NodeTask) -> Result<()> {
        let timeout = match cx.store.run.is_retired(&copy.location) {
            true => TIMEOUT / 6,
            false => timeout_for(self.manifest(copy.stack).as_deref()),
        };
        match copy.on_nodes {
            true => cx.nodes(copy.stack, &cx.design.largest())?.tell(task, timeout),
            false => check_answers(cx.timeout(), &copy.write_root)
                .and_then(|()| Ok(all_succeeded(&ask_here(done(task), timeout))?)),
        }
    }

    fn is_on_nodes(cx: &Context, at: &At) -> Result<bool> {
        let filesystem = cx.store.run.locations.get(&at.name).and_then(|location| location.filesystem.as_ref());
        // What an alias is on says nothing of where the copy is written.
        let is_local = at.local || at.via.is_none() && filesystem.is_some_and(|filesystem| filesystem.node_local);
        Ok(is_local && cx.nodes(0, &cx.design.largest())?.are_remote())
    }

    fn adopt(&mut self, cx: &mut Context, stack: usize, at: &At) -> Result<Copy> {
        let (dir, argv) = (at.via.clone().unwrap_or(at.dir.clone()), cx.stack(stack)?.argv.clone());
        let found = deadline::within(TIMEOUT, move || stage::existing(&dir, &argv));
        let Existing { root, relocation, stale, lacks } = found.context("it does not answer")??;
        if let Some(file) = stale {
            let (file, name) = (file.display(), &at.name);
            cx.warn(format!(
                "{file} has changed since the copy on {name} was made, so its trials run another build. Stage it again."
            ))?;
        }
        if let Some(file) = lacks {
            let (file, name) = (file.display(), &at.name);
            cx.warn(format!("The copy on {name} lacks {file}, so its trials read the original. Stage it again."))?;
        }
        let root = OsText::new(root);
        let location = at.name.clone();
        let copy = Copy {
            stack,
            location,
            write_root: root.clone(),
            run_root: root,
            relocation,
            on_nodes: false,
            owned: false,
            is_whole: true,
        };
        self.list.push(copy.clone());
        Ok(copy)
    }

    fn copy_from_driver(cx: &Context, manifest: Arc<Manifest>, copy: &Copy) -> Result<Copied> {
        check_answers(cx.timeout(), &OsText::new(copy.write_root.path().parent().unwrap_or(copy.write_root.path())))?;
        let (owner, keep) = (cx.owner(), cx.design.settings.rounds.keep);
        deadline::in_dir(copy.write_root.path(), TIMEOUT, move |root| stage::claim(root, &owner))?;
        write_copy(&cx.design.site, manifest, [copy.write_root.path(), copy.run_root.path()], keep)
    }

    /// One pack, so that no node reads thousands of small files from a shared filesystem.
    fn copy_to_nodes(cx: &mut Context, scratch: &mut Scratch, manifest: Arc<Manifest>, copy: &Copy) -> Result<Copied> {
        let packed = scratch.make(cx)?.join(".pack");
        let (shape, timeout) = (cx.design.largest(), timeout_for(Some(&manifest)));
        let (file, run_root) = (packed.clone(), copy.run_root.clone());
        let keep = cx.design.settings.rounds.keep;
        let write = move |stop: &AtomicBool| {
            let mut file = File::create(file)?;
            let index = pack::write(&manifest, Effort::Once { run_root: run_root.path(), keep }, &mut file, stop)?;
            file.sync_all()?;
            Ok((index.id, index.size, file.metadata()?.len()))
        };
        let written = deadline::stoppable(&packed, timeout, || cx.check_halt().is_err(), write);
        let (id, size, len) = written.with_context(|| format!("cannot write {}", packed.display()))?;

        let (root, run_root, route) =
            (copy.write_root.clone(), copy.run_root.clone(), Route::File(OsText::new(&packed)));
        let delivery = Delivery { id, route, root, run_root, owner: cx.owner() };
        let (nodes, launch) = (cx.nodes(copy.stack, &shape)?, &cx.design.settings.launch);
        let (_, warning) = Sending { nodes, launch, file: &packed, len, delivery, timeout }.send()?;
        warning.map_or(Ok(()), |warning| cx.warn(warning))?;
        deadline::in_dir(&packed, TIMEOUT, |file| Ok(std::fs::remove_file(file)?))
            .with_context(|| format!("cannot remove {}", packed.display()))?;
        Ok(size.into())
    }
}

/// Fails soon if `dir` hangs on the driver's node.
fn check_answers(timeout: Duration, dir: &OsText) -> Result<()> {
    ping_all(std::slice::from_ref(dir), timeout)
        .pop()
        .and_then(Result::err)
        .filter(NodeError::is_hang)
        .map_or(Ok(()), |hang| Err(hang.into()))
}

/// Removes a marked directory from the driver's node. One that hangs is given up on after `timeout`.
pub(crate) fn remove_here(dir: &Path, timeout: Duration) -> Result<()> {
    check_answers(timeout, &OsText::new(dir)).and_then(|()| deadline::in_dir(dir, timeout_for(None), stage::remove))
}

pub(crate) fn warn_of_leftover(cx: &mut Context, dir: &Path, error: &anyhow::Error) -> Result<()> {
    cx.warn(format!("{} may be left behind: {error:#}. Remove it with 'launchprobe clean'.", OsText::new(dir)))
}
