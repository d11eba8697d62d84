//! What to stage.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use super::relocate::syntax::script_argument;
use crate::config::settings::{Settings, Staging};
use crate::journal::secrets::Secrets;
use crate::model::environment::Environment;
use crate::model::usage::{Access, Use};

/// The search paths to which a launcher adds its own directories, for the ranks alone.
pub const LAUNCHERS_PATHS: [&str; 2] = ["PATH", "LD_LIBRARY_PATH"];

/// A program, and what is known of its files.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// The program and its arguments.
    pub argv: Vec<OsString>,
    /// Where it runs.
    pub cwd: PathBuf,
    /// Its variables.
    pub env: Environment,
    /// What discovery saw it use. Without any, its files are predicted.
    pub uses: Vec<Use>,
    /// Files and trees that move too.
    pub ship: Vec<PathBuf>,
    /// Patterns for files that stay in place.
    pub exclude: Vec<String>,
    /// Whether to copy whole prefixes.
    pub whole: bool,
    /// Whether it always runs under a wrap, perhaps in an image with libraries of its own.
    pub wrapped: bool,
    /// Whether a `--before` command prepares the working directory for each trial.
    pub has_before: bool,
    /// For a copy that outlives the command.
    pub kept: Option<KeptRequest>,
}

/// What a kept copy's `start` needs.
#[derive(Clone, Debug, Default)]
pub struct KeptRequest {
    /// The executable that checks whether the copy is current.
    pub agent: PathBuf,
    /// Where the command was given.
    pub here: PathBuf,
    /// The options that it was given.
    pub settings: Settings,
    /// What must not be written into the copy.
    pub secrets: Secrets,
    /// The pack that is made in the place of a copy.
    pub pack: Option<PathBuf>,
}

impl Request {
    /// For `argv` under settings that were given in the directory `here`, before any discovery.
    pub fn new(settings: &Settings, argv: Vec<OsString>, here: &Path, env: &Environment) -> Self {
        let workdir = settings.program.workdir.as_ref().filter(|_| !settings.program.has_fresh_workdir());
        Self {
            argv,
            cwd: workdir.map_or(here.to_owned(), |dir| here.join(dir)),
            env: env.clone(),
            uses: Vec::new(),
            ship: settings.staging.ship.iter().map(|path| here.join(path)).collect(),
            exclude: settings.staging.exclude.clone(),
            whole: settings.staging.whole,
            wrapped: settings.launch.base_wrap.is_some(),
            has_before: settings.program.before.is_some() && !settings.rounds.keep,
            kept: None,
        }
    }

    /// Adds what discovery saw. The ranks' search paths, not the driver's, decide what they load.
    pub fn after_discovery(mut self, uses: Vec<Use>) -> Self {
        let variables: Vec<Use>;
        (variables, self.uses) = uses.into_iter().partition(|Use(access, _)| *access == Access::Variable);
        for name in LAUNCHERS_PATHS {
            let start = format!("{name}=");
            let values = variables.iter().filter_map(|Use(_, text)| text.as_bytes().strip_prefix(start.as_bytes()));
            // A launcher may add to it on other nodes only.
            if let Some(value) = values.max_by_key(|value| (value.len(), *value)) {
                self.env.set(name, OsStr::from_bytes(value));
            }
        }
        self
    }
}

/// Refuses staging options that cannot work, before discovery has cost a launch.
pub fn check_options(staging: &Staging) -> Result<()> {
    for path in &staging.ship {
        path.metadata().with_context(|| format!("cannot ship {}", path.display()))?;
    }
    exclusions(&staging.exclude).map(drop)
}

/// Reads `--exclude` patterns. A relative one matches at any depth.
pub fn exclusions(patterns: &[String]) -> Result<GlobSet> {
    let mut set = GlobSetBuilder::new();
    for pattern in patterns {
        let bare = pattern.trim_start_matches("./").trim_end_matches('/');
        let anchored = if bare.starts_with('/') { bare.to_owned() } else { format!("**/{bare}") };
        for glob in [format!("{anchored}/**"), anchored] {
            let glob = GlobBuilder::new(&glob).build().map_err(|error| anyhow::Error::msg(error.kind().to_string()));
            set.add(glob.with_context(|| format!("--exclude '{pattern}' is not a glob"))?);
        }
    }
    Ok(set.build()?)
}

/// With `--workdir`, makes absolute the arguments that are part of the program: an interpreter's
/// script, and what is shipped. Any other may be an output, and stays relative.
pub fn anchor_arguments(argv: &mut [OsString], settings: &Settings, here: &Path) {
    let Some(workdir) = &settings.program.workdir else { return };
    let Some((program, arguments)) = argv.split_first_mut() else { return };
    let script = script_argument(program.as_ref(), arguments);
    let shipped: Vec<_> = settings.staging.ship.iter().filter_map(|path| here.join(path).canonicalize().ok()).collect();
    for (at, word) in arguments.iter_mut().enumerate().filter(|(_, word)| !word.is_empty()) {
        let Ok(real) = here.join(&word).canonicalize() else { continue };
        let is_there = !settings.program.has_fresh_workdir() && here.join(workdir).join(&word).exists();
        if !is_there && (script == Some(at) || shipped.iter().any(|top| real.starts_with(top))) {
            *word = here.join(&word).into();
        }
    }
}
