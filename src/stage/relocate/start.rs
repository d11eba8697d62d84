//! The script that starts a copy which is kept.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};

use super::python;
use super::sources::SOURCES;
use super::syntax::Syntax;
use super::template::{ANY_ROOT, Template};
use crate::config::plan_file;
use crate::config::settings::Settings;
use crate::model::environment::Edit;
use crate::model::text::{shell_line, shell_word};
use crate::stage::existing::RECIPE;
use crate::stage::manifest::Manifest;
use crate::stage::paths;
use crate::stage::request::KeptRequest;

/// The script's name, at the top of the copy.
pub const START_SCRIPT: &str = "start";

/// The first argument that has launchprobe check a kept copy, whose directory is the second.
pub const CHECK_COPY: &str = "check-copy";
/// The copy's own launchprobe, since a job need not have one on its PATH.
const CHECKER: &str = ".launchprobe-check";
/// In a container with another C library, the checker may not start at all.
const ACT_ON_CHECK: &str = r#"case $? in
    0) ;;
    2) exit 2 ;;
    *) echo 'launchprobe: warning: the check of this copy cannot run here, so whether it is current is unknown' >&2 ;;
esac"#;
const NO_DEFAULT: &str = "if [ $# = 0 ]; then echo 'start: the staged arguments held a secret, so they were not stored. \
    Give them here' >&2; exit 2; fi";

/// Replaces each argument that names a copied script, or lies under what was shipped.
const MOVE_ARGUMENTS: &str = r#"for word do
    shift
    case $word in -*=*) option=${word%%=*}= ;; *) option= ;; esac
    path=${word#"$option"}
    case $path in
        '' | -*) ;;
        *)
            path=$(realpath -m -- "$path" 2>/dev/null)
            case $path in
                PATTERNS) if [ -e "$root$path" ]; then word=$option$root$path; fi ;;
            esac
            ;;
    esac
    set -- "$@" "$word"
done
"#;

/// A file at the top of a kept copy.
pub struct StartFile {
    pub name: &'static str,
    pub mode: u32,
    pub content: StartContent,
}

pub enum StartContent {
    Text(Template),
    Bytes(Vec<u8>),
}

/// The script, and what it and a later run need. A pack has no `run_root`.
pub fn start_files(manifest: &Manifest, run_root: Option<&Path>) -> Result<Vec<StartFile>> {
    let bytes = |name, mode, bytes| StartFile { name, mode, content: StartContent::Bytes(bytes) };
    let start = StartFile { name: START_SCRIPT, mode: 0o755, content: StartContent::Text(script(manifest)) };
    let mut files = vec![start, bytes(RECIPE, 0o644, serde_json::to_vec(&manifest.recipe)?)];
    if let Some((kept, sources)) = manifest.kept.as_ref().filter(|(_, sources)| !sources.is_empty()) {
        let mut sources = sources.clone();
        sources.restage = restage_command(kept, run_root)?;
        let agent = std::fs::read(&kept.agent).with_context(|| format!("cannot read {}", kept.agent.display()))?;
        files.extend([bytes(SOURCES, 0o644, serde_json::to_vec(&sources)?), bytes(CHECKER, 0o755, agent)]);
    }
    Ok(files)
}

/// Whether a name at the top of a copy is one that [`start_files`] gives.
pub fn is_start_file(name: &OsStr) -> bool {
    [START_SCRIPT, RECIPE, SOURCES, CHECKER].iter().any(|known| name == *known)
}

/// The command that makes the copy at `run_root`, or else the pack, again.
pub fn restage_command(kept: &KeptRequest, run_root: Option<&Path>) -> Result<String> {
    let Settings { compare, launch, program, staging, .. } = kept.secrets.mask_all(kept.settings.clone())?;
    let flags = shell_line(plan_file::flags(&Settings { launch, program, staging, ..Settings::default() })?);
    let line = |option, to: &OsStr| {
        format!("cd {} && launchprobe stage {option} {} {flags}", shell_word(&kept.here), shell_word(to))
    };
    let Some(parent) = run_root.map(|root| root.parent().unwrap_or(root)) else {
        return Ok(line("--pack", kept.pack.clone().unwrap_or_default().as_os_str()));
    };
    let at = compare.at.into_iter().find(|at| at.via.as_ref().unwrap_or(&at.dir) == parent);
    let mut to = at.as_ref().map_or(parent, |at| &at.dir).as_os_str().to_owned();
    if let Some(at) = at {
        to.extend(
            at.via
                .iter()
                .flat_map(|via| [",via=".as_ref(), via.as_os_str()])
                .chain(at.local.then_some(",local".as_ref())),
        );
    }
    Ok(line("--to", &to))
}

/// Writes the script that starts a copy with the arguments that it is given.
pub fn write_start_script(manifest: &Manifest, write_root: &Path, run_root: &Path) -> Result<()> {
    start_files(manifest, Some(run_root))?.into_iter().try_for_each(|StartFile { name, mode, content }| {
        let bytes = match content {
            StartContent::Text(text) => text.fill(run_root),
            StartContent::Bytes(bytes) => bytes,
        };
        let path = write_root.join(name);
        let file = File::options().write(true).create_new(true).mode(mode).open(&path);
        file.and_then(|mut file| file.write_all(&bytes).and_then(|()| file.sync_all()))
            .with_context(|| format!("cannot write {}", path.display()))
    })
}

fn word(text: impl AsRef<OsStr>) -> Template {
    Template::of(text).quoted(None)
}

fn joined(parts: impl IntoIterator<Item = Template>, between: &str) -> Template {
    let mut all = Template::default();
    for (index, part) in parts.into_iter().enumerate() {
        all.push(if index == 0 { b"" } else { between.as_bytes() });
        all.append(part);
    }
    all
}

fn words<W: AsRef<OsStr>>(texts: impl IntoIterator<Item = W>) -> Template {
    joined(texts.into_iter().map(word), " ")
}

/// The command line that was staged.
fn staged_command(manifest: &Manifest) -> Template {
    let argv = manifest.recipe.relocation(ANY_ROOT.as_ref(), &manifest.cwd, &manifest.arguments).argv;
    let mut words: Vec<_> = argv.iter().map(word).collect();
    if let Some((at, text)) = manifest.shell_text()
        && let Some(word) = words.get_mut(argv.len() - manifest.arguments.len() + at)
    {
        *word = text.quoted(None);
    }
    joined(words, " ")
}

fn script(manifest: &Manifest) -> Template {
    let (recipe, root) = (&manifest.recipe, Path::new(ANY_ROOT));
    let mut text =
        Template::of("#!/bin/sh\n# Written by launchprobe stage. Starts the copy, with the arguments given here.\n");
    let mut line = |before: &str, middle: Template, after: &str| {
        text.append(joined([Template::of(before), middle, Template::of(format!("{after}\n"))], ""));
    };
    if manifest.kept.as_ref().is_some_and(|(_, sources)| !sources.is_empty()) {
        let check = words([&root.join(CHECKER), Path::new(CHECK_COPY), root]);
        line("# Refuses to run old code.\n", check, &format!(" </dev/null\n{ACT_ON_CHECK}"));
    }
    for variable in &recipe.variables {
        match variable.edit(root) {
            // A shell cannot set a variable with any other name.
            Edit::Set(name, _) if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') => {}
            Edit::Prepend(name, value) => {
                line(&format!("export {name}="), word(value), &format!("\"${{{name}:+:${name}}}\""));
            }
            Edit::Set(name, value) => line(&format!("export {name}="), word(value), ""),
            Edit::Append(..) | Edit::Unset(_) => {}
        }
    }
    let head = recipe.head(root);
    let is_python = python::is_python(recipe.written.path());
    let interprets = Syntax::read_by(recipe.written.path()).is_some();
    if interprets && !manifest.arguments.is_empty() {
        match manifest.kept.as_ref().is_some_and(|(kept, _)| kept.secrets.is_in(&kept.settings.program.argv)) {
            true => line(NO_DEFAULT, Template::default(), ""),
            false => line("if [ $# = 0 ]; then exec ", staged_command(manifest), "; fi"),
        }
    }
    let scripts = manifest
        .texts
        .keys()
        .filter(|path| interprets || recipe.program.as_ref().is_none_or(|program| program.path() != *path));
    let mut patterns: Vec<_> = scripts.map(word).collect();
    patterns.extend(recipe.shipped.iter().flat_map(|top| [word(top), joined([word(top), Template::of("*")], "/")]));
    patterns.extend(is_python.then(|| Template::of("*.py")));
    if !patterns.is_empty() {
        let (before, after) = MOVE_ARGUMENTS.split_once("PATTERNS").unwrap_or_default();
        line("root=", word(root), "");
        line(before, joined(patterns, " | "), after.trim_end());
    }
    if let Some(modules) = recipe.modules.as_ref().filter(|_| is_python) {
        for (option, stand_in) in [("-m", python::RUN_MODULE), ("-c", python::RUN_CODE)] {
            let new = ["-c".into(), stand_in.into(), paths::under(root, modules.path()).into()];
            let before = format!("if [ \"${{1-}}\" = {option} ]; then shift; exec ");
            line(&before, words(head.iter().chain(&new)), " \"$@\"; fi");
        }
    }
    line("exec ", words(head), " \"$@\"");
    text
}
