//! A run's entries, and what they add up to.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::controls::{CopyControl, NodeControl};
use super::launches::{Launches, Purpose};
use super::plan::{Plan, RunKind, Software};
use super::search::{Search, SearchEntry};
use crate::model::boot::{Boot, OWN_ROUND, Sample};
use crate::model::doctor_report::DoctorReport;
use crate::model::factor::{Cell, Factor};
use crate::model::location::Filesystem;
use crate::model::snapshot::{Snapshot, WatchedExit};
use crate::model::startup::Ability;
use crate::model::text::OsText;
use crate::model::trial::Trial;

/// One line of a journal, after the plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Entry {
    /// A location was looked at from the nodes.
    Surveyed(CheckedLocation),
    /// The program was launched to learn what it uses.
    Discovered(Box<Discovery>),
    /// A copy was made.
    Staged(Staged),
    /// The program is about to be launched.
    Launching(Purpose),
    /// The state of a variant's code. A later one replaces it.
    Fingerprint(Fingerprint),
    /// Discovery has shown which MPI a variant uses.
    Software(Box<Software>),
    /// The run's time ended during this launch, which counts toward no cell.
    CutShort(Box<CutShort>),
    /// Told some locations from the copies there.
    CopyControl(Box<CopyControl>),
    /// Tested the nodes.
    NodeControl(Box<NodeControl>),
    /// The run was taken up again.
    Resumed(Resumed),
    /// A trial ended.
    Trial(Box<Trial>),
    /// A step of `narrow`.
    Search(SearchEntry),
    /// `doctor` made its checks.
    Checked(Box<DoctorReport>),
    /// `watch` or `stacks` looked at a launch.
    Snapshot(Box<Snapshot>),
    /// The command that `watch` ran has ended.
    Watched(WatchedExit),
    /// A location gets no more trials.
    Retired(Retired),
    /// `firstrun` read its nodes' state. A later one replaces it.
    Boot(Box<Boot>),
    /// Another `firstrun`, from the state directory. Its cells and trials join the run's.
    Gathered(Box<Sample>),
    /// Something that the report should warn of.
    Warning(String),
    /// Tracing changes the result, as this warning says. Whatever is launched for this run from here on is untraced.
    Untraced(String),
    /// The run stopped. A resumed run goes on after this.
    Ended(Ending),
}

/// A location, as the nodes see it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckedLocation {
    /// The level's name.
    pub name: String,
    /// The directory from which the program runs.
    pub dir: OsText,
    /// Its filesystem on most nodes.
    pub filesystem: Option<Filesystem>,
    /// What programs can do there, on the first node. Empty where that was not tried.
    pub abilities: Vec<Ability>,
}

/// The launch that counts toward no cell.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Discovery {
    /// The variant's name.
    pub variant: String,
    /// How many ranks it had.
    pub ranks: u32,
    /// How it went. Its number, cell and round are 0.
    pub launch: Trial,
}

/// A launch during which the run's time ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CutShort {
    pub cell: Cell,
    /// Where its ranks were. Its number, cell and round are 0.
    pub launch: Trial,
}

/// The files that make up one variant's build.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint {
    pub variant: String,
    pub files: Vec<FileStamp>,
}

/// What changes when a file is built again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileStamp {
    pub path: OsText,
    pub bytes: u64,
    /// Seconds since 1970, and nanoseconds.
    pub modified: (i64, i64),
    /// Not stored, since some filesystems number their files anew when they are mounted.
    #[serde(skip)]
    pub inode: Option<u64>,
}

/// One use of `--resume`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resumed {
    /// In RFC 3339.
    pub started: String,
    /// The options that were given with it.
    pub options: String,
    /// These two hold from here on.
    pub trials: Option<u32>,
    pub max_launches: Option<u32>,
}

/// What a copy cost.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Staged {
    /// The variant's name.
    pub variant: String,
    /// The location's name.
    pub location: String,
    /// The copy's directory.
    pub root: OsText,
    /// Files in one copy.
    pub files: u64,
    /// Their size.
    pub bytes: u64,
    /// The time until every node had it.
    pub seconds: f64,
}

/// A location that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retired {
    /// The level's name.
    pub location: String,
    /// What is wrong with it, and on which nodes.
    pub reason: String,
}

/// Why a run stopped.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    /// It had its answer, or its number of rounds.
    Complete,
    /// `--budget` or the allocation ran out.
    OutOfTime,
    /// It made as many launches as it was allowed.
    LaunchLimit,
    /// A signal such as Ctrl-C.
    Interrupted,
    /// It could not go on.
    Error(String),
}

/// All that a journal holds.
#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    /// What it set out to do.
    pub plan: Plan,
    /// The locations, by name.
    pub locations: BTreeMap<String, CheckedLocation>,
    /// The discovery launches.
    pub discoveries: Vec<Discovery>,
    /// The copies.
    pub staged: Vec<Staged>,
    /// The trials, in order.
    pub trials: Vec<Trial>,
    /// All launches of the program.
    pub launches: Launches,
    /// The last launch, if the run's time ended during it.
    pub cut_short: Option<CutShort>,
    pub copy_controls: Vec<CopyControl>,
    pub node_control: Option<NodeControl>,
    /// Each variant's build.
    pub fingerprints: Vec<Fingerprint>,
    /// Each use of `--resume`.
    pub resumed: Vec<Resumed>,
    /// The journal's lines that could not be read.
    pub unread_lines: u64,
    /// The locations that could not be used, since the run was last started.
    pub retired: Vec<Retired>,
    /// What `narrow` searched for and found, if this is its run.
    pub search: Search,
    /// What `doctor` found, if this is its run.
    pub checkup: Option<DoctorReport>,
    /// What `watch` or `stacks` saw, if this is its run.
    pub snapshots: Vec<Snapshot>,
    pub watched_exit: Option<WatchedExit>,
    /// For `firstrun`: its nodes.
    pub boot: Option<Boot>,
    /// And those of each boot that was gathered.
    pub gathered: Vec<Boot>,
    /// What `narrow` has searched for since, where the reader has looked. Each search has a journal of its own.
    pub searches: Vec<Run>,
    /// Its warnings, each once.
    pub warnings: Vec<String>,
    /// Why it stopped. `None` while it runs, or when it was killed.
    pub ending: Option<Ending>,
}

impl Run {
    /// A run in which nothing has happened yet.
    pub fn new(plan: Plan) -> Self {
        Self {
            plan,
            locations: BTreeMap::new(),
            discoveries: Vec::new(),
            staged: Vec::new(),
            trials: Vec::new(),
            launches: Launches::default(),
            cut_short: None,
            copy_controls: Vec::new(),
            node_control: None,
            fingerprints: Vec::new(),
            resumed: Vec::new(),
            unread_lines: 0,
            retired: Vec::new(),
            search: Search::default(),
            checkup: None,
            snapshots: Vec::new(),
            watched_exit: None,
            boot: None,
            gathered: Vec::new(),
            searches: Vec::new(),
            warnings: Vec::new(),
            ending: None,
        }
    }

    /// Takes in one more entry.
    pub fn add(&mut self, entry: Entry) {
        self.ending = None;
        match entry {
            Entry::Surveyed(location) => {
                // A later allocation gives a retired location another chance.
                self.retired.retain(|retired| retired.location != location.name);
                self.locations.insert(location.name.clone(), location);
            }
            Entry::Discovered(discovery) => {
                self.launches.end(Purpose::Discovery);
                self.discoveries.push(*discovery);
            }
            Entry::Launching(purpose) => self.launches.start(purpose),
            Entry::Fingerprint(fingerprint) => {
                self.fingerprints.retain(|known| known.variant != fingerprint.variant);
                self.fingerprints.push(fingerprint);
            }
            Entry::Software(software) => {
                let known = self.plan.software.iter_mut().find(|known| known.variant == software.variant);
                known.into_iter().for_each(|known| *known = Software::clone(&software));
            }
            Entry::CopyControl(control) => self.copy_controls.push(*control),
            Entry::NodeControl(control) => self.node_control = Some(*control),
            Entry::CutShort(launch) => self.cut_short.insert(*launch).launch.seen.name_phases(),
            Entry::Resumed(resumed) => {
                let rounds = &mut self.plan.settings.rounds;
                (rounds.trials, rounds.max_launches, self.cut_short) = (resumed.trials, resumed.max_launches, None);
                self.resumed.push(resumed);
            }
            Entry::Staged(staged) => self.staged.push(staged),
            Entry::Trial(trial) => {
                self.launches.end(Purpose::Trial);
                // Trials are most of a long run's memory, and a clone's lists have no spare room.
                self.trials.push(Trial::clone(&trial));
                self.trials.last_mut().into_iter().for_each(|trial| trial.seen.name_phases());
            }
            Entry::Search(step) => self.search.add(step),
            Entry::Checked(checkup) => self.checkup = Some(*checkup),
            Entry::Snapshot(snapshot) => self.snapshots.push(*snapshot),
            Entry::Watched(exit) => self.watched_exit = Some(exit),
            Entry::Boot(boot) => self.boot = Some(*boot),
            Entry::Gathered(sample) => self.gather(*sample),
            Entry::Retired(retired) => self.retired.push(retired),
            Entry::Warning(warning) if self.warnings.contains(&warning) => {}
            Entry::Warning(warning) => self.warnings.push(warning),
            Entry::Untraced(warning) => {
                self.plan.settings.program.no_trace = true;
                // Or the tracer's failure, which only the first launch now has, would be a first-run fault.
                if self.kind() == RunKind::FirstRun {
                    self.trials.clear();
                    self.launches.discount_trials();
                }
                self.warnings.push(warning);
            }
            Entry::Ended(ending) => self.ending = Some(ending),
        }
    }

    fn gather(&mut self, sample: Sample) {
        self.gathered.push(sample.boot);
        let round = OWN_ROUND + self.gathered.len() as u32;
        for mut trial in sample.trials {
            trial.seen.name_phases();
            let Some(cell) = sample.cells.get(trial.cell) else { continue };
            let cells = &mut self.plan.cells;
            let cell = cells.iter().position(|known| known == cell).unwrap_or_else(|| {
                cells.push(cell.clone());
                cells.len() - 1
            });
            self.trials.push(Trial { number: self.trials.len() as u32 + 1, cell, round, ..trial });
        }
    }

    /// The command that stored the run. Older journals do not say, and show it by what they hold.
    pub fn kind(&self) -> RunKind {
        self.plan.kind.unwrap_or_else(|| match &self.plan.cells[..] {
            [] => RunKind::Doctor,
            _ if self.search.goal.is_some() => RunKind::Narrow,
            cells if cells.iter().any(|cell| cell.contains_key(&Factor::Run)) => RunKind::FirstRun,
            _ => RunKind::Run,
        })
    }

    /// Whether the run's command can go on with it.
    pub fn is_resumable(&self) -> bool {
        matches!(self.kind(), RunKind::Run | RunKind::Narrow)
    }

    /// Whether a location has been retired.
    pub fn is_retired(&self, location: &str) -> bool {
        self.retired.iter().any(|retired| retired.location == location)
    }
}
