//! Settings as a journal of format 1 spells them. Renaming a flag must not change this.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::config::settings::{Cache, Compare, Launch, Program, Rounds, Settings, Staging};
use crate::config::values::{Assignments, At, Size, Span, Variant, Words};
use crate::model::text::OsText;

#[derive(Serialize, Deserialize)]
#[serde(remote = "Settings")]
pub(crate) struct StoredSettings {
    #[serde(flatten, with = "StoredCompare")]
    compare: Compare,
    #[serde(flatten, with = "StoredLaunch")]
    launch: Launch,
    #[serde(flatten, with = "StoredProgram")]
    program: Program,
    #[serde(flatten, with = "StoredStaging")]
    staging: Staging,
    #[serde(flatten, with = "StoredRounds")]
    rounds: Rounds,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Compare", default = "Compare::default", rename_all = "kebab-case")]
struct StoredCompare {
    at: Vec<At>,
    no_in_place: bool,
    only: bool,
    cache: Vec<Cache>,
    #[serde(rename = "try")]
    env: Vec<Assignments>,
    wrap: Vec<Words>,
    variant: Vec<Variant>,
    workload: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Launch", default = "Launch::default", rename_all = "kebab-case")]
struct StoredLaunch {
    ranks: Vec<u32>,
    nodes: Vec<u32>,
    ranks_per_node: Option<u32>,
    launcher: Option<String>,
    launcher_path: Option<PathBuf>,
    launcher_args: Option<Words>,
    launcher_template: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    allocate_with: Option<String>,
    base_wrap: Option<Words>,
    timeout: Option<Span>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Program", default = "Program::default", rename_all = "kebab-case")]
struct StoredProgram {
    pass_on: Option<String>,
    fail_on: Option<String>,
    stdin: Option<PathBuf>,
    before: Option<String>,
    workdir: Option<PathBuf>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    protect: Vec<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    save_limit: Option<Size>,
    no_trace: bool,
    detail_ranks: Option<u32>,
    storm: Option<String>,
    mpi_probe: Option<PathBuf>,
    #[serde(rename = "program")]
    argv: Vec<OsText>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Staging", default = "Staging::default", rename_all = "kebab-case")]
struct StoredStaging {
    ship: Vec<PathBuf>,
    exclude: Vec<String>,
    whole: bool,
    no_discover: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Rounds", default = "Rounds::default", rename_all = "kebab-case")]
struct StoredRounds {
    trials: Option<u32>,
    budget: Option<Span>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_launches: Option<u32>,
    seed: Option<u64>,
    keep: bool,
}
