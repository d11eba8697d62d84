//! The run in which looks at a job are kept.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::config::settings::{Program, Settings};
use crate::experiment::plan::design;
use crate::experiment::plan::site::Site;
use crate::experiment::store::Store;
use crate::experiment::trial::launch_request::Processes;
use crate::journal::plan::{Plan, RunKind};
use crate::journal::run::{Entry, Run};
use crate::journal::secrets::Secrets;
use crate::journal::surroundings::StoredEnvironment;
use crate::launch::Allocation;
use crate::model::environment::Environment;
use crate::model::text::OsText;

/// In memory until [`Record::store_in`] is called, so that nothing waits for a directory before it is said.
pub(crate) struct Record {
    store: Store,
    entries: Vec<Entry>,
    is_stored: bool,
}

impl Record {
    pub fn new(argv: &[OsString], allocation: Option<&Allocation>) -> Self {
        let (cwd, env) = (std::env::current_dir().unwrap_or_default(), Environment::current());
        let program = Program { argv: argv.iter().map(OsText::new).collect(), ..Program::default() };
        let settings = Settings { program, ..Settings::default() };
        let secrets = Secrets::of([&env], &settings);
        let mut site = Site::plain(cwd, env, Box::new(Processes));
        site.allocation = allocation.cloned();
        let mut plan =
            Plan { kind: Some(RunKind::Watch), ..design::plan(&site, Path::new(""), &settings, &[], &secrets) };
        // A watched command has these variables, and a job that `stacks` looks at may have others.
        let own = (!argv.is_empty()).then(|| StoredEnvironment::of("", &site.env, &secrets));
        plan.surroundings.environments.extend(own);
        let mut store = Store::in_memory(Path::new(""), plan);
        store.secrets = secrets;
        Self { store, entries: Vec::new(), is_stored: false }
    }

    pub fn run(&self) -> &Run {
        &self.store.run
    }

    /// As it would be stored, and so fit for the job's log.
    pub fn mask(&self, entry: Entry) -> Result<Entry> {
        self.store.secrets.mask_all(entry)
    }

    pub fn add(&mut self, entry: Entry) -> Result<()> {
        if !self.is_stored {
            self.entries.push(entry.clone());
        }
        self.store.append(entry)
    }

    /// Writes what there is to `out` or to a new directory, and all later entries too. Gives the directory.
    pub fn store_in(&mut self, out: Option<&Path>) -> Result<PathBuf> {
        if !self.is_stored {
            let mut store = Store::create(out, |dir| Plan { dir: OsText::new(dir), ..self.store.run.plan.clone() })?;
            store.secrets = self.store.secrets.clone();
            (self.store, self.is_stored) = (store, true);
            std::mem::take(&mut self.entries).into_iter().try_for_each(|entry| self.store.append(entry))?;
        }
        Ok(self.store.run.plan.dir.path().to_owned())
    }

    pub fn save_output(&mut self, output: &[u8]) -> Result<()> {
        self.store.save_output("command", output).map(drop)
    }
}
