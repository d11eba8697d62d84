//! What every launcher's command line is made from.

use std::ffi::OsString;
use std::fmt;
use std::io::Write;
use std::sync::{Arc, Mutex};

use tempfile::NamedTempFile;

use super::launchers::slurm_gpus::Inherited;
use crate::model::shape::Shape;
use crate::model::text::{shell_line, shell_word};

/// Linux limits one argument to 128 KiB.
const LONGEST_LIST: usize = 32 << 10;

/// What a launch is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LaunchPurpose {
    /// It runs the program, with all of the user's launcher arguments.
    Trial,
    /// It runs launchprobe alone, which needs neither GPUs nor MPI.
    Helper,
}

/// A command, and the variables to add to its environment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CommandLine {
    /// The program and its arguments.
    pub argv: Vec<OsString>,
    /// The variables.
    pub env: Vec<(String, String)>,
}

/// As it would be typed into a shell.
impl fmt::Display for CommandLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.env.iter().try_for_each(|(name, value)| write!(f, "{name}={} ", shell_word(value)))?;
        f.write_str(&shell_line(&self.argv))
    }
}

/// One launch, as a launcher's module sees it.
pub(super) struct LineRequest<'a> {
    pub shape: &'a Shape,
    pub step: LaunchPurpose,
    /// The user's launcher arguments.
    pub args: &'a [String],
    pub files: &'a HostFiles,
    /// What every rank runs.
    pub argv: &'a [OsString],
    /// A template's words after the first.
    pub template: &'a [String],
    /// The way for ranks to reach the launcher, where the site's default does not suit.
    pub plugin: Option<&'a str>,
    /// The variables that Open MPI would not pass to other nodes by itself.
    pub exported: &'a [String],
    pub inherited: &'a Inherited,
    /// How many ranks Open MPI puts on a node unasked, where asking for more changes its binding.
    pub slots: Option<u32>,
    /// The launcher's `--help`, where its options differ between releases.
    pub help: &'a str,
}

impl LineRequest<'_> {
    pub fn before_command(&self, options: Vec<String>) -> Vec<OsString> {
        options.into_iter().map(Into::into).chain(self.argv.iter().cloned()).collect()
    }

    /// Whether the user gave one of `options`, and so has settled the matter.
    pub fn has(&self, options: &[&str]) -> bool {
        self.args.iter().any(|arg| options.iter().any(|option| value_of(arg, option).is_some()))
    }

    /// The user's arguments; for a helper, without `for_trials`, each of which takes a value.
    pub fn user_args(&self, for_trials: &[&str]) -> Vec<String> {
        without(self.args, if self.step == LaunchPurpose::Helper { for_trials } else { &[] })
    }

    /// `inline` and the hosts, or `from_file` and a file of them if they are too many for that.
    pub fn hosts(&self, inline: &str, from_file: &str, entry: impl Fn(&str) -> String) -> Vec<String> {
        let list = self.shape.hosts.iter().map(|host| entry(host)).collect::<Vec<_>>().join(",");
        match (list.len() > LONGEST_LIST).then(|| self.files.holding(&self.shape.hosts)).flatten() {
            Some(file) => vec![from_file.into(), file],
            None if list.is_empty() => Vec::new(),
            None => vec![inline.into(), list],
        }
    }

    /// Whether the ranks have to be spread, and not left to the launcher.
    pub fn is_placed(&self) -> bool {
        !self.shape.hosts.is_empty() || self.shape.nodes() > 1
    }
}

/// `args` less `options`, each of which takes a value.
pub(super) fn without(args: &[String], options: &[&str]) -> Vec<String> {
    let (mut kept, mut args) = (Vec::new(), args.iter());
    while let Some(arg) = args.next() {
        match options.iter().find_map(|option| value_of(arg, option)) {
            Some("") => drop(args.next()),
            Some(_) => {}
            None => kept.push(arg.clone()),
        }
    }
    kept
}

/// The value of the last of `options` in `args`.
pub(super) fn option_value<'a>(args: &'a [String], options: &[&str]) -> Option<&'a str> {
    args.iter().enumerate().rev().find_map(|(at, arg)| {
        match options.iter().find_map(|option| value_of(arg, option))? {
            "" => args.get(at + 1).map(String::as_str),
            attached => Some(attached.trim_start_matches('=')),
        }
    })
}

/// What follows `option` within `arg`: empty if the value is the next argument. An option that
/// ends in `*` may have its value attached without `=`.
fn value_of<'a>(arg: &'a str, option: &str) -> Option<&'a str> {
    match option.strip_suffix('*') {
        Some(short) => arg.strip_prefix(short),
        None => arg.strip_prefix(option).filter(|rest| rest.is_empty() || rest.starts_with('=')),
    }
}

/// Files that list hosts, one a line. They last as long as the launcher.
#[derive(Clone, Debug, Default)]
pub(super) struct HostFiles(Arc<Mutex<Vec<(String, NamedTempFile)>>>);

impl HostFiles {
    pub fn holding(&self, hosts: &[String]) -> Option<String> {
        let text = hosts.join("\n") + "\n";
        let mut files = self.0.lock().ok()?;
        if !files.iter().any(|(held, _)| *held == text) {
            let mut file = NamedTempFile::with_prefix("launchprobe-hosts-").ok()?;
            file.write_all(text.as_bytes()).ok()?;
            files.push((text.clone(), file));
        }
        files.iter().find(|(held, _)| *held == text)?.1.path().to_str().map(str::to_owned)
    }
}
