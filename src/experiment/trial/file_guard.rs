//! Keeps the user's files through a run: what is saved, when the user is asked, and what they are told.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use bytesize::ByteSize;
use nix::unistd::{AccessFlags, access};

use crate::backup::{Gaps, Loss, MOST_FILES, MOST_NAMES, SavedDir, Scope, Snapshot};
use crate::experiment::context::Context;
use crate::experiment::halt::Halt;
use crate::experiment::plan::site::Site;
use crate::experiment::user::User;
use crate::host::{deadline, node_name};
use crate::model::text::{OsText, counted, shell_word};
use crate::model::usage::{Access, Use};
use crate::protocol::order::SaverOrder;
use crate::stage::Links;

const DEFAULT_LIMIT: u64 = 1_000_000_000;
/// What has not been copied by then is only watched.
const SAVING_TIME: Duration = Duration::from_secs(120);
/// Looking at the files takes at most this share of the time between two looks.
const LOOKS_SHARE: u32 = 50;
/// A look that is quicker than this follows every launch.
const QUICK_LOOK: Duration = Duration::from_millis(10);
const LISTED_FILES: usize = 10;

type Job = Box<dyn FnOnce(&mut Snapshot) + Send>;

/// A snapshot on a thread of its own, so that a filesystem that hangs does not stop the run.
struct Worker {
    jobs: Sender<Job>,
    ended: deadline::Pending<()>,
    /// How long the thread may make no progress.
    timeout: Duration,
}

impl Worker {
    fn start(mut snapshot: Snapshot, timeout: Duration) -> Self {
        let (jobs, queue) = mpsc::channel::<Job>();
        let ended = deadline::start_isolated(move || queue.into_iter().for_each(|job| job(&mut snapshot)));
        Self { jobs, ended, timeout }
    }

    /// `None` if the work stops making progress, or outlasts the budget. The work is told once `hurry` says so.
    fn call<T: Send + 'static>(
        &self,
        hurry: impl Fn() -> bool,
        work: impl FnOnce(&mut Snapshot, &(dyn Fn() -> bool + Sync)) -> T + Send + 'static,
    ) -> Option<T> {
        let shared = Arc::new((AtomicU64::new(0), AtomicBool::new(true)));
        let ((done, result), theirs) = (mpsc::channel(), Arc::clone(&shared));
        let progress = move || {
            theirs.0.fetch_add(1, Ordering::Relaxed);
            theirs.1.load(Ordering::Relaxed)
        };
        self.jobs.send(Box::new(move |snapshot| drop(done.send(work(snapshot, &progress))))).ok()?;
        let (started, limit) = (Instant::now(), deadline::within_budget(Duration::MAX));
        let (mut steps, mut last_step) = (0, started);
        while last_step.elapsed() < self.timeout && started.elapsed() < limit {
            match result.recv_timeout(Duration::from_millis(50)) {
                Err(RecvTimeoutError::Timeout) => shared.1.store(!hurry(), Ordering::Relaxed),
                ended => return ended.ok(),
            }
            let now = shared.0.load(Ordering::Relaxed);
            if std::mem::replace(&mut steps, now) != now {
                last_step = Instant::now();
            }
        }
        shared.1.store(false, Ordering::Relaxed);
        None
    }
}

/// What a launch was, for telling who changed a file.
pub(crate) struct LaunchFacts<'a> {
    /// Tells its set-up from any other.
    pub setup: String,
    /// The location of the copy that ran.
    pub copy_on: Option<&'a str>,
    pub workdir: &'a Path,
}

/// The guard of one run.
pub(crate) struct FileGuard {
    /// `None` once it has stopped answering.
    worker: Option<Worker>,
    order: SaverOrder,
    losses: BTreeSet<Loss>,
    /// How many of the losses the user has been told of.
    told: usize,
    must_ask: bool,
    has_agreed: bool,
    /// Whether a launch in place has shown which files the program changes by itself.
    has_discovered: bool,
    links: BTreeSet<PathBuf>,
    linked_stacks: BTreeSet<usize>,
    /// What the user expects to change.
    protected: Vec<PathBuf>,
    /// The set-ups that were looked after, and when the next look is due for those.
    looked_after: BTreeSet<String>,
    next_look: Instant,
    /// For the report.
    notes: Vec<String>,
}

impl FileGuard {
    /// Saves nothing yet. Discovery's ranks write there too, so the old content goes where the scratch directory does.
    pub fn new(cx: &Context, scratch_parent: &Path, parents: &[PathBuf]) -> Result<Self> {
        cx.user.doing("saving the files that your program could overwrite");
        let (site, mut parents) = (&cx.design.site, parents.to_vec());
        parents.extend((parents.is_empty() && scratch_parent != cx.store.dir).then(|| scratch_parent.to_owned()));
        let name = format!("launchprobe-{}-saved", site.run_id);
        let dir = deadline::in_dir(&cx.store.dir, cx.timeout(), move |run| {
            let parent = parents.into_iter().find(|dir| access(dir, AccessFlags::W_OK).is_ok());
            Ok(parent.map_or_else(|| SavedDir::new_in(run), |dir| SavedDir::at(&dir.join(name))))
        })?;
        let limit = cx.design.settings.program.save_limit.map_or(DEFAULT_LIMIT, |size| size.0);
        let snapshot = Snapshot::new(dir.clone(), serde_json::to_vec(&cx.owner())?, limit);
        let stops_at_limit = !cx.user.agrees_to_everything();
        Ok(Self {
            worker: Some(Worker::start(snapshot, cx.timeout())),
            order: SaverOrder {
                dir: OsText::new(dir.path()),
                began: site.began,
                limit,
                stops_at_limit,
                driver_node: node_name(),
            },
            losses: BTreeSet::new(),
            told: 0,
            must_ask: false,
            has_agreed: false,
            has_discovered: false,
            links: BTreeSet::new(),
            linked_stacks: BTreeSet::new(),
            protected: cx.design.settings.program.protect.iter().filter_map(|path| path.canonicalize().ok()).collect(),
            looked_after: BTreeSet::new(),
            next_look: Instant::now(),
            notes: Vec::new(),
        })
    }

    /// What discovery's ranks need to save files.
    pub fn order(&self) -> SaverOrder {
        self.order.clone()
    }

    /// Saves more files, and says which of them are left without a copy.
    pub fn cover(&mut self, scope: Scope, site: &Site, user: &dyn User) -> Result<()> {
        let Some(worker) = &self.worker else { return Ok(()) };
        let (started, is_nearby) = (Instant::now(), scope.is_nearby);
        let hurry = || started.elapsed() > SAVING_TIME || Halt::check(site).is_err();
        let gaps = worker.call(hurry, move |snapshot, progress| snapshot.add(scope, progress));
        self.worker.take_if(|_| gaps.is_none());
        Halt::check(site)?;
        match gaps {
            None => user.confirm("A filesystem with the program's files does not answer, so they are not protected."),
            Some(Gaps { error: Some(error), uncopied, .. }) if !uncopied.is_empty() => user.confirm(&format!(
                "Cannot write in {}: {error}. So {} not protected, such as {}. Name another directory with --out.",
                OsText::new(self.order.dir.path()),
                are(uncopied.len()),
                OsText::new(&uncopied[0])
            )),
            Some(_) if is_nearby => Ok(()),
            Some(gaps) => {
                self.gap_notices(&gaps).iter().for_each(|notice| user.tell(notice));
                Ok(())
            }
        }
    }

    fn gap_notices(&self, gaps: &Gaps) -> Vec<String> {
        let uncopied = (!gaps.uncopied.is_empty()).then(|| {
            format!(
                "warning: {} not protected, as launchprobe keeps at most {} and {} (--save-limit), and leaves the disk room:{}",
                are(gaps.uncopied.len()),
                self.limit(),
                counted(MOST_FILES, "file"),
                listed(gaps.uncopied.iter().map(|path| OsText::new(path).to_string()))
            )
        });
        let unlisted = gaps.unlisted.iter().map(|dir| {
            format!(
                "warning: Only the nearest {} are looked at, so others, as in {}, are not protected. Name those that matter \
                 with --protect.",
                counted(MOST_NAMES, "file"),
                OsText::new(dir)
            )
        });
        uncopied.into_iter().chain(unlisted).collect()
    }

    fn limit(&self) -> String {
        ByteSize(self.order.limit).display().si().to_string()
    }

    /// Covers what a copy's links lead to, once for each stack.
    pub fn cover_links(&mut self, stack: usize, links: &Links, site: &Site, user: &dyn User) -> Result<()> {
        if !self.linked_stacks.insert(stack) {
            return Ok(());
        }
        let scope = |roots: &[PathBuf], is_nearby| Scope {
            roots: roots.to_vec(),
            skips_code: true,
            is_nearby,
            older_than: Some(site.began),
            ..Scope::default()
        };
        self.links.extend(links.own.iter().cloned());
        self.cover(scope(&links.own, false), site, user)?;
        self.cover(scope(&links.nearby, true), site, user)
    }

    /// Asks the user, if a launch has changed their files and they have not agreed to that.
    pub fn ask_before_launch(&mut self, user: &dyn User) -> Result<()> {
        if !std::mem::take(&mut self.must_ask) {
            return Ok(());
        }
        self.tell_news(user);
        user.confirm(
            "Files of yours have changed. Unless another job changed them, every launch may do so again. --workdir fresh \
             gives each launch an empty directory.",
        )?;
        self.has_agreed = true;
        Ok(())
    }

    /// What the user's own `--before` changes is saved too, and is no reason to ask.
    pub fn after_before(&mut self, workdir: &Path, site: &Site, user: &dyn User) -> Result<()> {
        let losses = self.look(false);
        self.losses.extend(losses);
        // The command may have made links to files anywhere.
        self.cover(
            Scope { roots: vec![workdir.to_owned()], older_than: Some(site.began), ..Scope::default() },
            site,
            user,
        )
    }

    /// Finds what a launch has changed. Fails if it did so through its copy's links.
    pub fn after_launch(&mut self, launch: LaunchFacts) -> Result<()> {
        if !self.looked_after.insert(launch.setup) && Instant::now() < self.next_look {
            return Ok(());
        }
        let started = Instant::now();
        let losses = self.look(false);
        let took = started.elapsed();
        self.next_look =
            started + if took > QUICK_LOOK && losses.is_empty() { took * LOOKS_SHARE } else { Duration::ZERO };
        // In the working directory, the program may as well have used the file's own name.
        let workdir = losses.first().and_then(|_| launch.workdir.canonicalize().ok()).unwrap_or_default();
        let is_linked = |loss: &&Loss| {
            !loss.path.starts_with(&workdir)
                && !self.protected.iter().any(|top| loss.path.starts_with(top))
                && loss.path.ancestors().any(|path| self.links.contains(path))
        };
        let through_link = losses.iter().find(is_linked).map(|loss| OsText::new(&loss.path));
        self.note(losses);
        match through_link.zip(launch.copy_on).filter(|_| self.has_discovered) {
            None => Ok(()),
            Some((file, location)) => bail!(
                "{file} changed during a trial from the copy on {location}, which links to it. With --ship, the copy has a \
                 file or directory of its own. If another job changes the file, name it with --protect"
            ),
        }
    }

    /// Takes in what discovery's ranks have seen and saved. True means that they stopped the program at a
    /// file that could not be saved, and the launch must be made again.
    pub fn after_discovery(&mut self, uses: &[Use], all_reported: bool, site: &Site, user: &dyn User) -> Result<bool> {
        let with = |wanted| -> BTreeSet<PathBuf> {
            uses.iter().filter(|Use(access, _)| *access == wanted).map(|Use(_, path)| path.path().into()).collect()
        };
        let [created, overwritten, unsaved, spared] =
            [Access::Create, Access::Overwrite, Access::Unsaved, Access::Spared].map(with);
        let written: BTreeSet<_> = created.iter().chain(&overwritten).filter_map(|file| file.parent()).collect();
        let written = written.into_iter().map(PathBuf::from).collect();
        let adopt = move |snapshot: &mut Snapshot, progress: &(dyn Fn() -> bool + Sync)| {
            let mut losses = snapshot.adopt(&created, |path| all_reported && !overwritten.contains(path), progress);
            let unsaved = unsaved.difference(&created).filter(|path| !snapshot.holds(path));
            losses.extend(unsaved.map(|path| Loss { path: path.clone(), ..Loss::default() }));
            (losses, spared.difference(&created).filter(|path| !snapshot.holds(path)).cloned().collect::<Vec<_>>())
        };
        let (losses, spared) = self.call(adopt).unwrap_or_default();
        self.note(losses);
        let losses = self.look(false);
        self.note(losses);
        self.has_discovered = true;
        // The ranks of a larger launch write where these did.
        self.cover(Scope { written, older_than: Some(site.began), ..Scope::default() }, site, user)?;
        if !uses.iter().any(|Use(access, _)| *access == Access::Spared) {
            return Ok(false);
        }
        if !spared.is_empty() {
            user.confirm(&format!(
                "The program was stopped just before it destroyed {} that cannot be saved within {} (--save-limit):{}\n\
                 Move them aside, raise the limit, or use --workdir fresh. To go on is to lose them.",
                counted(spared.len(), "file"),
                self.limit(),
                listed(spared.iter().map(|path| OsText::new(path).to_string()))
            ))?;
        }
        self.order.stops_at_limit = false;
        Ok(true)
    }

    fn note(&mut self, losses: Vec<Loss>) {
        for loss in losses {
            let asks = !loss.is_nearby && (!self.has_agreed || !loss.is_saved);
            self.must_ask |= self.losses.insert(loss) && asks;
        }
    }

    fn look(&mut self, thorough: bool) -> Vec<Loss> {
        self.call(move |snapshot, progress| snapshot.check(thorough, progress)).unwrap_or_default()
    }

    fn call<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Snapshot, &(dyn Fn() -> bool + Sync)) -> T + Send + 'static,
    ) -> Option<T> {
        let result = self.worker.as_ref()?.call(|| false, work);
        if result.is_none() {
            self.worker = None;
            self.notes.push(format!(
                "Your files could not be compared with their saved copies in time, so which of them changed is unknown. \
                 To see that: launchprobe restore --dry-run {}",
                shell_word(self.order.dir.path())
            ));
        }
        result
    }

    /// Keeps the old content of the files that changed, and nothing else. Gives the report's warnings.
    pub fn finish(mut self, user: &dyn User) -> Vec<String> {
        let losses = self.look(true);
        self.losses.extend(losses);
        if let Some(Err(error)) = self.call(|snapshot, progress| snapshot.finish(progress)) {
            self.notes.push(format!("{error:#}."));
        }
        if let Some(Worker { jobs, ended, timeout }) = self.worker.take() {
            // The thread holds a copy of every descriptor that the run had open.
            drop(jobs);
            let _ = ended.wait(timeout);
        }
        self.notes.iter().for_each(|note| user.tell(&format!("warning: {note}")));
        self.tell_news(user);
        let on_one_line = self.account().replace(":\n  ", ": ").replace("\n  ", ", ").replace('\n', ". ");
        self.notes.extend((!self.losses.is_empty()).then_some(on_one_line));
        self.notes
    }

    fn tell_news(&mut self, user: &dyn User) {
        if std::mem::replace(&mut self.told, self.losses.len()) < self.losses.len() {
            user.tell(&self.account());
        }
    }

    /// The files, where their old content is, and the command that puts it back.
    fn account(&self) -> String {
        // A directory that the nodes share may look like each one's own disk.
        let is_twin = |loss: &Loss| self.losses.iter().any(|other| other.node.is_none() && other.path == loss.path);
        let losses: Vec<_> = self.losses.iter().filter(|loss| loss.node.is_none() || !is_twin(loss)).collect();
        let line = |loss: &&Loss| {
            let on = loss.node.as_ref().map(|node| format!(" (on {node}: put it back from there)")).unwrap_or_default();
            format!("{}{on}{}", OsText::new(&loss.path), if loss.is_saved { "" } else { " (no copy was kept)" })
        };
        let (count, dir) = (counted(losses.len(), "file"), self.order.dir.path());
        let verb = if losses.len() == 1 { "was" } else { "were" };
        let mut text = format!(
            "{count} that existed before the run {verb} changed or deleted:{}",
            listed(losses.iter().map(line))
        );
        if losses.iter().any(|loss| loss.is_saved) {
            let (shown, word) = (OsText::new(dir), shell_word(dir));
            text += &format!("\nThe old content is in {shown}. To put it back:\n  launchprobe restore {word}");
        }
        text
    }
}

fn are(files: usize) -> String {
    format!("{} {}", counted(files, "file"), if files == 1 { "is" } else { "are" })
}

fn listed(lines: impl ExactSizeIterator<Item = String>) -> String {
    let more = lines.len().checked_sub(LISTED_FILES).filter(|&more| more > 0).map(|more| format!("and {more} more"));
    lines.take(LISTED_FILES).chain(more).map(|line| format!("\n  {line}")).collect()
}
