//! What was found in a log.

use serde::Serialize;

use super::catalogue::{Cause, Strength};
use super::stack::Stack;
use crate::model::cause::CauseMatch;

/// How many lines [`Diagnosis::error_lines`] gives.
const ERROR_LINES: usize = 5;

/// A line of a log.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Quote {
    /// The log's place among those that were read, from 0.
    pub log: usize,
    /// From 1.
    pub line: u64,
    /// Orders quotes within a line.
    #[serde(skip)]
    pub(super) offset: u64,
    /// Safe to print.
    pub text: String,
}

/// A message, with its repeats folded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Evidence {
    /// Its first appearance.
    #[serde(flatten)]
    pub first: Quote,
    /// The earlier line that gives it its meaning.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Quote>,
    /// How often it appears.
    pub count: u64,
    /// The ranks that are known to have written it, as ranges.
    pub ranks: String,
    /// The nodes that are known to have written it, as a host list.
    pub nodes: String,
}

impl Evidence {
    /// The earliest of its lines.
    pub(super) fn opening(&self) -> &Quote {
        self.after.as_ref().unwrap_or(&self.first)
    }
}

/// A cause that the log points to.
#[derive(Clone, Debug)]
pub struct Suspect {
    /// Its entry in the catalogue.
    pub cause: &'static Cause,
    /// How firmly its best line points to it.
    pub strength: Strength,
    /// The best first. Never empty.
    pub evidence: Vec<Evidence>,
    /// What these lines say beyond the cause's meaning.
    pub notes: Vec<&'static str>,
    /// The forms of the cause that were seen, for [`Cause::changes`].
    pub cases: Vec<&'static str>,
}

/// A line that alarms, but fails no job.
#[derive(Clone, Debug, Serialize)]
pub struct Harmless {
    /// The line.
    #[serde(flatten)]
    pub evidence: Evidence,
    /// Why it does no harm.
    pub why: &'static str,
}

/// A code from the log, in words.
#[derive(Clone, Debug, Serialize)]
pub struct Decoded {
    /// Where it first appears.
    #[serde(flatten)]
    pub quote: Quote,
    /// What it says.
    pub meaning: String,
}

/// What was found in one job's output.
#[derive(Clone, Debug, Default)]
pub struct Diagnosis {
    /// The most likely first.
    pub suspects: Vec<Suspect>,
    /// The first error lines that the catalogue does not know.
    pub unknown: Vec<Evidence>,
    /// Lines that only say that something else failed.
    pub cascade: Vec<Evidence>,
    /// Lines that alarm, but fail no job.
    pub harmless: Vec<Harmless>,
    /// Codes and lines of debugging output, in words.
    pub decoded: Vec<Decoded>,
    /// The first error, with the lines around it. This and the next two are empty where a cause is likely.
    pub context: Vec<Quote>,
    /// The last lines before the first that says that the job failed.
    pub last_words: Vec<Quote>,
    /// The line that points to the program itself, and why.
    pub program: Option<Decoded>,
    /// What the job ran on.
    pub stack: Stack,
    /// How many lines were read.
    pub lines: u64,
}

impl Diagnosis {
    /// The causes, the most likely first, each with its best line.
    pub fn sightings(&self) -> Vec<CauseMatch> {
        let sighting = |suspect: &Suspect| {
            Some(CauseMatch { id: suspect.cause.id.clone(), evidence: suspect.evidence.first()?.first.text.clone() })
        };
        self.suspects.iter().filter_map(sighting).collect()
    }

    /// The cause with this id, if a line points to it.
    pub fn suspect(&self, id: &str) -> Option<&Suspect> {
        self.suspects.iter().find(|suspect| suspect.cause.id == id)
    }

    /// Whether a line makes a cause likely, at the least.
    pub fn is_settled(&self) -> bool {
        self.suspects.first().is_some_and(|suspect| suspect.strength > Strength::Possible)
    }

    /// The first few error lines, known or not. Harmless lines are not among them.
    pub fn error_lines(&self) -> Vec<String> {
        let mut quotes: Vec<_> = self.errors().chain(&self.cascade).map(|evidence| &evidence.first).collect();
        quotes.sort();
        // A program that calls MPI_Abort has just said why, in words of its own.
        if quotes.first().is_some_and(|first| self.errors().all(|error| error.first != **first)) {
            quotes.splice(0..0, self.last_words.last());
        }
        quotes.dedup_by_key(|quote| &quote.text);
        quotes.into_iter().take(ERROR_LINES).map(|quote| quote.text.clone()).collect()
    }

    /// The earliest error line that is no mere consequence; failing that, the earliest consequence.
    pub fn first_error(&self) -> Option<&Quote> {
        let first = self.errors().map(Evidence::opening).min();
        first.or(self.cascade.first().map(Evidence::opening))
    }

    fn errors(&self) -> impl Iterator<Item = &Evidence> {
        self.suspects.iter().flat_map(|suspect| &suspect.evidence).chain(&self.unknown)
    }
}
