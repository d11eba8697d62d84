//! Everything that a copy holds, and how its program is started.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::paths;
use super::relocate::recipe::{Recipe, Relocation};
use super::relocate::script::{Mention, Script};
use super::relocate::sources::Sources;
use super::relocate::syntax::Syntax;
use super::relocate::template::{ANY_ROOT, Template};
use super::relocate::{python, variables};
use super::request::{KeptRequest, Request};
use super::select::choose::choose;
use super::select::parts::Parts;
use super::select::private::{self, Links};
use super::select::selection::Selection;
use super::select::tree::{Entry, Listing, Tree};
use crate::backup::{is_code, is_disposable};
use crate::binary::search::Loader;
use crate::model::environment::Environment;
use crate::model::text::{OsText, counted};
use crate::model::usage::{Access, Use};

/// The plan of a copy, for any location.
#[derive(Debug)]
pub struct Manifest {
    pub(super) tree: Tree,
    pub(super) recipe: Recipe,
    /// The scripts that run, and may name paths.
    pub(super) texts: BTreeMap<PathBuf, Syntax>,
    pub(super) arguments: Vec<OsString>,
    pub(super) cwd: PathBuf,
    pub(super) kept: Option<(KeptRequest, Sources)>,
    /// The copied libraries that others are made to name by their path, so that the loader searches for none.
    pub(super) bound: HashMap<OsString, PathBuf>,
    pub(super) env: Environment,
    links: Links,
    build_files: Vec<PathBuf>,
    warnings: Vec<String>,
}

impl Manifest {
    /// Works out the copy for a request. Reads the original, and changes nothing.
    pub fn build(request: &Request) -> Result<Self> {
        let mut selection = Selection::new(request)?;
        let loader = Loader::new(&selection.cwd, &request.env);
        let parts = choose(&mut selection, &loader)?;
        let library_dirs = variables::library_dirs(&selection, &loader);
        let mut recipe = recipe(&selection, &parts, &library_dirs);
        if let Some(KeptRequest { secrets, .. }) = &request.kept {
            // Such a variable keeps the value that the job gives it.
            recipe.variables.retain(|variable| !secrets.is_in(variable));
        }
        let links = private::replace_links(&mut selection, &parts);
        Ok(Self {
            recipe,
            warnings: warnings(&selection, &parts, &links),
            kept: request.kept.clone().map(|kept| (kept, Sources::of(&mut selection, &parts))),
            bound: bound_libraries(&selection, &parts),
            links,
            build_files: build_files(&selection, &parts),
            texts: parts.texts,
            arguments: request.argv.iter().skip(1).cloned().collect(),
            env: request.env.clone(),
            cwd: selection.cwd,
            tree: selection.tree,
        })
    }

    /// The originals of the copied files.
    pub fn files(&self) -> Vec<PathBuf> {
        self.tree.files().map(|(path, _)| path).collect()
    }

    /// Their length in all.
    pub fn bytes(&self) -> u64 {
        self.tree.files().map(|(_, len)| len).sum()
    }

    /// The files that `uses` read or ran, and that a copy leaves where they are, less the node's own.
    pub(crate) fn not_held(&self, uses: &[Use]) -> BTreeSet<PathBuf> {
        let read = uses.iter().filter(|Use(access, _)| matches!(access, Access::Execute | Access::Map | Access::Read));
        let files = read.filter_map(|Use(_, path)| path.path().canonicalize().ok());
        files.filter(|file| is_users(file) && !self.tree.entry(file).is_some_and(Entry::is_copied)).collect()
    }

    /// The copied files that only their owner can read.
    pub(crate) fn closed_to_group(&self) -> Vec<PathBuf> {
        let copied = self.tree.entries().filter(|(_, entry)| entry.is_copied()).map(|(path, _)| path);
        copied.filter(|path| path.metadata().is_ok_and(|meta| meta.mode() & 0o044 == 0)).collect()
    }

    /// The files that a new build or an edit would change, the most telling first.
    pub(crate) fn build_files(&self) -> Vec<PathBuf> {
        self.build_files.clone()
    }

    /// The originals that could be changed through the copy.
    pub(crate) fn links(&self) -> &Links {
        &self.links
    }

    /// What the user should know about the copy.
    pub fn warnings(&self) -> Vec<String> {
        self.warnings.clone()
    }

    /// How to start the program from the copy at `run_root`.
    pub fn relocation(&self, run_root: &Path) -> Relocation {
        let mut arguments = self.arguments.clone();
        if let Some((at, text)) = self.shell_text() {
            arguments[at] = OsString::from_vec(text.fill(run_root));
        }
        self.recipe.relocation(run_root, &self.cwd, &arguments)
    }

    /// The argument that a shell is given to run, and its place among the arguments.
    pub(super) fn shell_text(&self) -> Option<(usize, Template)> {
        let runs_text = |pair: &[OsString]| pair[0].as_bytes().starts_with(b"-") && pair[0].as_bytes().ends_with(b"c");
        let at =
            self.arguments.windows(2).position(runs_text).filter(|_| paths::is_shell(self.recipe.written.path()))?;
        Some((at + 1, self.rewrite(self.arguments.get(at + 1)?.as_bytes(), Syntax::Shell)))
    }

    /// A text with the paths that it names pointed into the copy.
    pub(super) fn rewrite(&self, text: &[u8], syntax: Syntax) -> Template {
        let moved = |dir: &OsText| paths::under(ANY_ROOT.as_ref(), dir.path()).into_os_string();
        let dirs: Vec<_> = self.recipe.library_dirs.iter().map(moved).collect();
        let script = Script { text, syntax, cwd: &self.cwd, env: &self.env };
        script.rewrite(&dirs.join(OsStr::new(":")), |Mention { path, relative, assigned }| {
            // A directory of the user's that is merely named, as after `cd`, is for data.
            let listing = match syntax {
                Syntax::Lines => Listing::Partial,
                _ if *assigned => Listing::Beside,
                _ => Listing::Install,
            };
            let moved = self.tree.stand_in(path, listing)?;
            let wanted = match self.tree.dir(&moved) {
                Some(_) => !relative && (syntax == Syntax::Lines || !paths::is_shared(&moved)),
                None => !relative || self.recipe.programs.iter().any(|program| program.path() == moved),
            };
            wanted.then_some(moved)
        })
    }
}

/// Whether a path is a file that is neither the system's nor a launch's own.
pub(crate) fn is_users(file: &Path) -> bool {
    let is_nodes = paths::is_system(file) || ["/etc", "/run", "/dev"].iter().any(|top| file.starts_with(top));
    !is_nodes && file.is_file() && !is_disposable(file) && !paths::name(file).starts_with("launchprobe")
}

fn build_files(selection: &Selection, parts: &Parts) -> Vec<PathBuf> {
    let uses = selection.request.uses.iter();
    let written = uses.filter(|Use(access, _)| matches!(access, Access::Create | Access::Overwrite));
    let written: HashSet<_> = written.map(|Use(_, path)| path.path()).collect();
    // Without discovery, the code beside a script is only a guess, and may be the program's output.
    let own = selection.code.values().filter(|file| parts.traced && !selection.in_prefix(file));
    let mut seen = HashSet::new();
    let files = parts.main.iter().chain(own).filter(|file| !paths::is_system(file) && !is_disposable(file));
    files.filter(|file| !written.contains(file.as_path()) && seen.insert(*file)).cloned().collect()
}

/// For a pack whose program would search directories outside the system: each name that led to one copied library.
fn bound_libraries(selection: &Selection, parts: &Parts) -> HashMap<OsString, PathBuf> {
    let Request { env, kept, wrapped, .. } = selection.request;
    let mut searched = env.get_os("LD_LIBRARY_PATH").into_iter().flat_map(std::env::split_paths);
    // A preloaded library stands in for another only while that one is asked for by name.
    let may_bind = parts.traced && !wrapped && env.get_os("LD_PRELOAD").is_none();
    if !may_bind || kept.as_ref().is_none_or(|kept| kept.pack.is_none()) || searched.all(|dir| paths::is_system(&dir)) {
        return HashMap::new();
    }
    let mut by_name: HashMap<&OsStr, Vec<_>> = HashMap::new();
    for (name, file) in selection.code.iter().filter(|(name, _)| paths::is_library(name)) {
        by_name.entry(name.file_name().unwrap_or_default()).or_default().push((name, file));
    }
    let only = |(asked, found): (&OsStr, Vec<(&PathBuf, &PathBuf)>)| match found[..] {
        [(name, file)] if selection.tree.has_file(file) => Some((asked.to_owned(), name.clone())),
        _ => None,
    };
    by_name.into_iter().filter_map(only).collect()
}

fn recipe(selection: &Selection, parts: &Parts, library_dirs: &[PathBuf]) -> Recipe {
    let is_copied = |name: &&PathBuf| selection.code.get(*name).is_some_and(|file| selection.tree.has_file(file));
    let interpreter = parts.interpreter.as_ref().filter(|(path, _)| is_copied(&path));
    let is_own_module = |file: &PathBuf| {
        let in_cwd = file.strip_prefix(&selection.cwd).ok();
        paths::has_extension(file, &["py"])
            && in_cwd.is_some_and(|rest| !rest.iter().any(|dir| python::is_python(dir.as_ref())))
    };
    Recipe {
        written: selection.request.argv.first().map(OsText::new).unwrap_or_default(),
        program: parts.program.as_ref().map(OsText::new),
        interpreter: interpreter.map(|(path, words)| (OsText::new(path), words.iter().map(OsText::new).collect())),
        programs: parts.programs.iter().filter(is_copied).map(OsText::new).collect(),
        shipped: parts
            .shipped
            .iter()
            .filter(|top| selection.tree.stand_in(top, Listing::Install).is_some())
            .map(OsText::new)
            .collect(),
        modules: selection
            .code
            .values()
            .any(|file| is_own_module(file) && selection.tree.has_file(file))
            .then(|| OsText::new(&selection.cwd)),
        variables: variables::variables(selection, library_dirs),
        library_dirs: library_dirs.iter().map(OsText::new).collect(),
        has_binary: parts
            .programs
            .iter()
            .filter_map(|name| selection.code.get(name))
            .any(|file| parts.main.contains(file) && !parts.texts.contains_key(file) && !paths::is_base_tool(file)),
        main: parts.main.iter().map(OsText::new).collect(),
    }
}

fn warnings(selection: &Selection, parts: &Parts, links: &Links) -> Vec<String> {
    let mut warnings = Vec::from_iter((!parts.missing.is_empty()).then(|| parts.missing.join("\n")));
    if selection.request.uses.iter().any(|Use(access, _)| *access == Access::Untraced) {
        warnings.push(
            "ptrace is forbidden here, so discovery only sampled the program. The copy also holds all that \
             it links, its plug-ins and every Python module that it could import."
                .into(),
        );
    }
    if selection.tree.files().next().is_none() {
        warnings.push("None of the program's files can be copied, so the locations do not differ. Name its image or script with --ship.".into());
    }
    if let Some(first) = selection.unreadable.first() {
        let count = counted(selection.unreadable.len(), "unreadable path");
        warnings.push(format!("The copy links to the original for {count}, such as {}.", first.display()));
    }
    let private = selection.tree.entries().filter(|(_, entry)| matches!(entry, Entry::Private(_)));
    let private: Vec<_> = private.map(|(path, _)| path).filter(|path| !is_code(path)).collect();
    if let Some(first) = private.first().filter(|_| selection.request.kept.is_some()) {
        warnings.push(format!(
            "This matters only if your program writes beside its own code: {} there, such as {}, went into the copy, \
             and changes to them stay in the copy. Name such an output with --exclude.",
            counted(private.len(), "file"),
            first.display()
        ));
    }
    // An input that is named on the command line is linked on purpose.
    let is_argument = |path: &&PathBuf| selection.request.argv.iter().any(|word| selection.cwd.join(word) == **path);
    let linked: Vec<_> = links.own.iter().filter(|path| !is_argument(path)).collect();
    if let Some(first) = linked.first().filter(|_| selection.request.kept.is_some()) {
        warnings.push(format!(
            "This matters only if your program changes its own install: the copy has links for {}, such as {}, and a \
             write through a link changes the original. --whole or --ship copies them.",
            counted(linked.len(), "unused path"),
            first.display()
        ));
    }
    warnings
}
