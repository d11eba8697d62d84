//! What a run set out to do, and on what.

use serde::{Deserialize, Serialize};

use super::stored_settings::StoredSettings;
use super::surroundings::Surroundings;
use crate::config::settings::Settings;
use crate::model::factor::Cell;
use crate::model::launcher::{LauncherKind, MpiFamily};
use crate::model::text::OsText;

/// The first entry of a journal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// Tells the run from any other. Empty in a journal from before runs had one.
    #[serde(default)]
    pub id: String,
    /// `None` in a journal from before that was stored. Use [`Run::kind`](super::run::Run::kind).
    #[serde(default)]
    pub kind: Option<RunKind>,
    /// When the run started, in RFC 3339.
    pub started: String,
    /// Where it was started. Relative paths in the settings are relative to this.
    pub cwd: OsText,
    /// The run's directory, as it was named then.
    pub dir: OsText,
    /// What was asked for, with the seed filled in.
    #[serde(with = "StoredSettings")]
    pub settings: Settings,
    /// The cells. Trials refer to them by index.
    pub cells: Vec<Cell>,
    /// The software of each variant.
    pub software: Vec<Software>,
    /// Where it ran.
    pub system: System,
    /// Its user and environment.
    #[serde(default)]
    pub surroundings: Surroundings,
}

/// The command that stored a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RunKind {
    Run,
    FirstRun,
    Narrow,
    Doctor,
    /// Also `stacks`.
    Watch,
}

/// The software that one variant found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Software {
    /// The variant's name, which is empty for the unchanged environment.
    pub variant: String,
    /// The program's executable.
    pub program: OsText,
    /// The launcher's name, version and path.
    pub launcher: String,
    /// Its kind.
    pub launcher_kind: LauncherKind,
    /// The MPI library's own description, or its path. `None` where it is unknown.
    pub mpi: Option<String>,
    /// Its family.
    pub mpi_family: Option<MpiFamily>,
}

/// The machine on which the driver ran.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct System {
    /// launchprobe's version.
    pub launchprobe: String,
    /// The driver's node.
    pub host: String,
    /// Its kernel's release.
    pub kernel: String,
    /// The allocation's nodes, folded. `None` outside one.
    pub allocation: Option<String>,
}
