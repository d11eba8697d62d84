//! What the ranks of one launch have said so far.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::Value;

use crate::model::binding::Binding;
use crate::model::built_in::{Timing, WrongData};
use crate::model::compile_cache::CompileCache;
use crate::model::exit::{Exit, Status, StoppedBy};
use crate::model::leak::Leaks;
use crate::model::location::Counters;
use crate::model::peer::PeerAccess;
use crate::model::phase::{Phase, PhaseTimes, Timeline};
use crate::model::startup::{LoadTotals, Slow, Startup, StormTimes};
use crate::model::stuck::Stuck;
use crate::model::usage::Use;
use crate::protocol::record::Record;

/// Detail is kept for this many ranks that it was not asked of, and this many distinct notes.
const MAX_DETAILS: usize = 8;
const MAX_SLOW: usize = 32;

/// What one rank has said.
#[derive(Debug, Default)]
pub struct RankMessages {
    /// Its node, as an index into [`RankRecords::nodes`].
    pub node: Option<usize>,
    /// An index into [`RankRecords::bindings`].
    pub(crate) binding: Option<u32>,
    /// When it entered each phase, in microseconds after its exec.
    entered: Vec<(Phase, u64)>,
    /// Its phases, if it has no MPI.
    pub(crate) timeline: Option<Box<Timeline>>,
    /// The size that MPI gave it.
    pub world: Option<u32>,
    /// What loading cost it.
    pub load: Option<LoadTotals>,
    /// Where it was when it stopped.
    pub stuck: Option<Box<Stuck>>,
    /// How it ended.
    pub exit: Option<Exit>,
}

/// The records of one launch. Memory grows with the ranks, and not with what they send.
#[derive(Debug, Default)]
pub struct RankRecords {
    /// Every rank, by its number.
    pub ranks: Vec<RankMessages>,
    /// The nodes' names, in the order in which they were heard from.
    pub nodes: Vec<String>,
    node_indices: HashMap<String, usize>,
    /// Each distinct binding.
    pub(crate) bindings: Vec<Binding>,
    binding_indices: HashMap<Binding, u32>,
    pub(crate) file_cache: Option<String>,
    /// By their compilers' names.
    pub(crate) compile_caches: BTreeMap<String, CompileCache>,
    /// How many ranks have started.
    pub started: usize,
    /// How many have ended.
    pub ended: usize,
    /// How many agents have nothing more to say or to do.
    pub done: usize,
    /// How many have sent their trace ahead of the end.
    pub reported: usize,
    /// Whether an agent was stopped for a while.
    pub suspended: bool,
    /// The scheduler's name for the launch.
    pub step: Option<String>,
    /// The first fault of an agent's own.
    pub fault: Option<String>,
    /// Whether an agent's deadline has passed.
    pub overdue: bool,
    /// The first rank heard to fail by itself, before any deadline.
    pub first_failure: Option<u32>,
    /// The ranks that could not execute the program, and the first one's reason.
    pub not_started: Option<(Vec<u32>, String)>,
    /// The first reason for which a rank refused its work.
    pub refusal: Option<String>,
    /// The first wrong data.
    pub wrong_data: Option<WrongData>,
    /// How many ranks had each result of the peer-access check.
    pub peers: BTreeMap<PeerAccess, u32>,
    /// Each rank's storm.
    pub storms: HashMap<u32, StormTimes>,
    /// The workload's operations.
    pub timings: Vec<Timing>,
    /// Start-ups in detail.
    pub startups: Vec<(u32, Startup)>,
    detail_ranks: usize,
    /// What was slowest in the other ranks, by name, each with the rank in which it took longest.
    pub slow: BTreeMap<String, (u32, Slow)>,
    /// What any rank loaded from outside the copy.
    pub leaks: Option<Leaks>,
    /// Counters, summed over the nodes.
    pub counters: Counters,
    /// Warnings.
    pub notes: BTreeSet<String>,
    /// The files that traced ranks used.
    pub uses: Vec<Use>,
    /// Each rank's replies, in order.
    pub replies: BTreeMap<u32, Vec<Value>>,
}

impl RankMessages {
    /// The last phase that it entered.
    pub fn phase(&self) -> Option<Phase> {
        let last = self.timeline.as_ref().map(|timeline| timeline.last.without_mpi());
        last.or(self.entered.iter().map(|&(phase, _)| phase).max())
    }

    /// Whether it ended badly without being stopped.
    pub fn failed(&self) -> bool {
        self.exit.is_some_and(|exit| exit.stopped_by.is_none() && exit.status != Status::Code(0))
    }

    /// Its time in each phase that it completed.
    pub fn phase_times(&self) -> PhaseTimes {
        if let Some(timeline) = &self.timeline {
            return timeline.us.iter().map(|(phase, &us)| (phase.without_mpi(), us as f64 / 1e6)).collect();
        }
        let mut entered = self.entered.clone();
        entered.sort_by_key(|&(phase, at_us)| (at_us, phase));
        let finished = self.exit.filter(|exit| exit.status == Status::Code(0) && exit.stopped_by.is_none());
        let ends = entered.iter().skip(1).map(|&(_, at_us)| at_us).chain(finished.map(|exit| exit.at_us));
        let mut times = PhaseTimes::new();
        for (&(phase, start_us), end_us) in entered.iter().zip(ends) {
            *times.entry(phase).or_default() += end_us.saturating_sub(start_us) as f64 / 1e6;
        }
        times
    }

    fn enter(&mut self, phase: Phase, at_us: u64) {
        // A wrapper script's `main` comes before that of the program that it executes.
        self.entered.retain(|&(earlier, _)| earlier != phase);
        self.entered.push((phase, at_us));
    }
}

impl RankRecords {
    pub(crate) fn new(ranks: u32) -> Self {
        Self { ranks: (0..ranks).map(|_| RankMessages::default()).collect(), ..Self::default() }
    }

    /// Makes room for the detail of this many ranks.
    pub(crate) fn with_detail_of(self, ranks: u32) -> Self {
        Self { detail_ranks: ranks as usize, ..self }
    }

    /// The name of a rank's node.
    pub fn node_of(&self, rank: u32) -> Option<&str> {
        self.nodes.get(self.ranks.get(rank as usize)?.node?).map(String::as_str)
    }

    /// Every rank, with its number.
    pub fn numbered(&self) -> impl Iterator<Item = (u32, &RankMessages)> {
        (0..).zip(&self.ranks)
    }

    pub(crate) fn add(&mut self, rank: u32, record: Record) {
        let Some(heard) = self.ranks.get_mut(rank as usize) else {
            self.note("The launcher started more ranks than were asked for. Check --launcher-args.".into());
            return;
        };
        match record {
            Record::Start(node) => {
                self.started += usize::from(heard.node.is_none());
                heard.node = Some(*self.node_indices.entry(node).or_insert_with_key(|node| {
                    self.nodes.push(node.clone());
                    self.nodes.len() - 1
                }));
            }
            Record::Binding(binding) => {
                let next = self.bindings.len() as u32;
                heard.binding = Some(*self.binding_indices.entry(binding).or_insert_with_key(|binding| {
                    self.bindings.push(binding.clone());
                    next
                }));
            }
            Record::FileCache(name) => self.file_cache = Some(name),
            Record::Phase(phase, at_us) => heard.enter(phase, at_us),
            Record::Timeline(timeline) => heard.timeline = Some(timeline.into()),
            Record::Caches(caches) => {
                for cache in caches {
                    if self.compile_caches.get(&cache.name).is_none_or(|known| known.stale_lock.is_none()) {
                        self.compile_caches.insert(cache.name.clone(), cache);
                    }
                }
            }
            Record::World(size) => heard.world = Some(size),
            Record::Totals(totals) => heard.load = Some(totals),
            Record::Stuck(stuck) => drop(heard.stuck.get_or_insert(stuck)),
            Record::Exit(exit) => {
                self.ended += usize::from(heard.exit.replace(exit).is_none());
                self.overdue |= exit.stopped_by == Some(StoppedBy::Deadline);
                if heard.failed() && !self.overdue {
                    self.first_failure.get_or_insert(rank);
                }
            }
            Record::Done => self.done += 1,
            Record::Ping => {}
            Record::Reported => self.reported += 1,
            Record::Suspended => self.suspended = true,
            Record::Step(step) => self.step = Some(step),
            Record::Fault(fault) => drop(self.fault.get_or_insert(fault)),
            Record::NotStarted(reason) => self.not_started.get_or_insert((Vec::new(), reason)).0.push(rank),
            Record::Refusal(reason) => drop(self.refusal.get_or_insert(reason)),
            Record::WrongData(wrong) => drop(self.wrong_data.get_or_insert(wrong)),
            Record::Peers(access) => *self.peers.entry(access).or_default() += 1,
            Record::Storm(times) => drop(self.storms.insert(rank, times)),
            Record::Timings(timings) => self.timings.extend(timings),
            Record::Startup(startup) if self.startups.len() < self.detail_ranks + MAX_DETAILS => {
                self.startups.retain(|(known, _)| *known != rank);
                self.startups.push((rank, *startup));
            }
            Record::Startup(_) => {}
            Record::Slow(slow) => self.keep_if_slowest(rank, slow),
            Record::Leaks(leaks) => {
                let all = self.leaks.get_or_insert_default();
                all.major |= leaks.major;
                all.files.extend(leaks.files);
            }
            Record::Counters(counters) => {
                for (name, change) in counters {
                    let sum = self.counters.entry(name).or_default();
                    *sum = sum.saturating_add(change);
                }
            }
            Record::Note(note) => self.note(note),
            Record::Used(uses) => self.uses.extend(uses),
            Record::Reply(reply) => self.replies.entry(rank).or_default().push(reply),
        }
    }

    fn keep_if_slowest(&mut self, rank: u32, slow: Slow) {
        let (name, us) = slow.measure();
        if self.slow.get(name).is_none_or(|(_, known)| known.measure().1 < us) {
            self.slow.insert(name.to_owned(), (rank, slow));
        }
        if self.slow.len() > MAX_SLOW
            && let Some((quickest, _)) = self.slow.iter().min_by_key(|(_, (_, slow))| slow.measure().1)
        {
            self.slow.remove(&quickest.clone());
        }
    }

    fn note(&mut self, note: String) {
        if self.notes.len() < MAX_DETAILS {
            self.notes.insert(note);
        }
    }
}
