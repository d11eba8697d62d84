//! What a user can change, and which changes suit a job.

use serde::Deserialize;

use super::catalogue::{CATALOGUE, Cause, all, find};
use super::stack::{Layer, Stack};
use crate::model::launcher::{LauncherKind, MpiFamily};

/// Something that a user can change.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Change {
    /// What to do, or what the settings do.
    pub text: String,
    /// What it costs or breaks.
    pub cost: Option<String>,
    /// The libraries that it is for; none means all.
    #[serde(default)]
    pub mpi: Vec<MpiFamily>,
    /// The version that it is for, as in [`Stack::version`].
    pub version: Option<u32>,
    /// The launchers that it is for; none means all.
    #[serde(default)]
    pub launcher: Vec<LauncherKind>,
    layer: Option<Layer>,
    pub(super) case: Option<String>,
    /// `K=V` words.
    #[serde(default)]
    env: String,
}

impl Change {
    /// The variables to set, if it is a matter of settings.
    pub fn settings(&self) -> Vec<(String, String)> {
        let pairs = self.env.split_whitespace().filter_map(|word| word.split_once('='));
        pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    }

    fn suits(&self, stack: &Stack) -> bool {
        (self.mpi.is_empty() || stack.may_be(&self.mpi))
            && self.version.zip(stack.version).is_none_or(|(wanted, seen)| wanted == seen)
            && (self.launcher.is_empty() || self.launcher.iter().any(|&launcher| stack.may_use_launcher(launcher)))
            && self.layer.is_none_or(|layer| stack.may_use_layer(layer))
    }
}

impl Cause {
    /// The changes that suit `stack` and the `cases` that were seen. With no case, each case's changes do.
    pub fn changes(&self, stack: &Stack, cases: &[&str]) -> Vec<&Change> {
        let is_seen = |case: &str| cases.is_empty() || cases.contains(&case);
        self.change.iter().filter(|change| change.suits(stack) && change.case.as_deref().is_none_or(is_seen)).collect()
    }
}

/// Sets of variables that may cure a cause, the most promising first. Each needs a retest.
pub fn cures(id: &str, mpi: Option<MpiFamily>) -> Vec<Vec<(String, String)>> {
    cures_on(id, &Stack { mpi, ..Stack::default() }, &[])
}

/// The same for a stack, and for the cases that were seen.
pub(crate) fn cures_on(id: &str, stack: &Stack, cases: &[&str]) -> Vec<Vec<(String, String)>> {
    let changes = find(id).map(|cause| cause.changes(stack, cases));
    changes.into_iter().flatten().map(Change::settings).filter(|settings| !settings.is_empty()).collect()
}

/// What the catalogue says that these settings cost or break, with no sentence twice.
pub(crate) fn costs<'a>(settings: impl IntoIterator<Item = (&'a str, &'a str)>) -> Vec<&'static str> {
    let mut costs = Vec::new();
    for (name, value) in settings {
        let sets_it = |change: &&Change| change.settings().iter().any(|own| own.0 == name && own.1 == value);
        let change = all().iter().flat_map(|cause| &cause.change).find(sets_it);
        let cost = change.and_then(|change| change.cost.as_deref()).unwrap_or_default();
        for sentence in cost.split_inclusive(". ").map(str::trim_end) {
            costs.extend(Some(sentence).filter(|sentence| !costs.contains(sentence)));
        }
    }
    costs
}

/// How to have the libraries that the log shows say more.
pub(crate) fn debug_settings(stack: &Stack) -> Vec<&'static Change> {
    let is_shown = |change: &Change| change.layer.map_or(stack.mpi.is_some(), |layer| stack.layers.contains(&layer));
    CATALOGUE.next.iter().filter(|change| change.suits(stack) && is_shown(change)).collect()
}
