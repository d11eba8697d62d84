//! A stored run, as `report` reads it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::anonymize::Anonymizer;
use crate::causes;
use crate::journal;
use crate::journal::run::Run;
use crate::model::text::OsText;

/// A run's journal, read once, since the run may still be going.
#[derive(Debug)]
pub struct Stored {
    /// Its directory.
    pub(super) dir: PathBuf,
    /// The journal's bytes.
    pub journal: Vec<u8>,
    /// Those of the searches that `narrow` has made of the run.
    searches: Vec<Vec<u8>>,
    /// What they hold.
    pub run: Run,
}

impl Stored {
    /// Reads the run in a directory, or in the journal that `path` names. Its causes are today's catalogue's.
    pub fn open(path: &Path) -> Result<Self> {
        let (dir, journal, mut run) = journal::load(path)?;
        match_again(&mut run, &dir, str::to_owned);
        let searches = searches_in(&dir);
        run.searches = searches.iter().filter_map(|journal| journal::read(&journal[..]).ok()).collect();
        Ok(Self { dir, journal, searches, run })
    }

    /// The same run under other names.
    pub fn anonymized(self, anonymizer: &Anonymizer) -> Result<Self> {
        let journal = anonymizer.journal(&self.journal)?;
        let mut run = journal::read(&journal[..])?;
        run.plan.dir = OsText::new(&*anonymizer.text(&self.run.plan.dir.to_string_lossy()));
        match_again(&mut run, &self.dir, |line| anonymizer.text(line).to_string());
        let searches = self.searches.iter().map(|search| anonymizer.journal(search)).collect::<Result<Vec<_>>>()?;
        run.searches = searches.iter().filter_map(|journal| journal::read(&journal[..]).ok()).collect();
        Ok(Self { dir: self.dir, journal, searches, run })
    }

    /// The run's journal, and then its searches'.
    pub fn journals(&self) -> impl Iterator<Item = &[u8]> {
        [&self.journal].into_iter().chain(&self.searches).map(Vec::as_slice)
    }
}

/// The oldest first.
fn searches_in(dir: &Path) -> Vec<Vec<u8>> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let searches = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"narrow-"));
    let mut loaded: Vec<_> = searches.filter_map(|entry| journal::load(&entry.path()).ok()).collect();
    loaded.sort_by(|(.., one), (.., other)| one.plan.started.cmp(&other.plan.started));
    loaded.into_iter().map(|(_, journal, _)| journal).collect()
}

/// Replaces each launch's causes by those that its stored output shows. `quote` makes a line fit to be shown.
fn match_again(run: &mut Run, dir: &Path, quote: impl Fn(&str) -> String) {
    let launches = run.discoveries.iter_mut().map(|discovery| &mut discovery.launch).chain(&mut run.trials);
    for seen in launches.map(|launch| &mut launch.seen) {
        let Some(output) = seen.output.as_deref().and_then(|name| read_output(dir, Path::new(name))) else { continue };
        // Of a long output only the ends are stored, so the lines that were quoted from it are read too.
        let is_cut = output.contains("bytes left out]\n");
        let quoted = seen.causes.iter().filter(|_| is_cut).map(|cause| format!("\n{}\n", cause.evidence));
        let diagnosis = causes::scan(output + &quoted.collect::<String>());
        seen.causes = diagnosis.sightings();
        seen.causes.iter_mut().for_each(|cause| cause.evidence = quote(&cause.evidence));
    }
}

/// A journal may come from anyone, so it can name only a plain file among the run's own output.
fn read_output(dir: &Path, name: &Path) -> Option<String> {
    let path = dir.join(name);
    let is_own = name.parent() == Some(Path::new(journal::OUTPUT_DIR)) && path.symlink_metadata().ok()?.is_file();
    Some(String::from_utf8_lossy(&is_own.then(|| fs::read(path))?.ok()?).into_owned())
}
