//! What a kept copy was made from, and whether that has changed since.

use std::collections::BTreeSet;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::python;
use crate::backup::{is_code, replace_with_copy};
use crate::host::parallel;
use crate::model::text::{OsText, counted};
use crate::model::usage::{Access, Use};
use crate::stage::ownership::mark;
use crate::stage::paths;
use crate::stage::select::parts::Parts;
use crate::stage::select::selection::Selection;
use crate::stage::select::tree::{Entry, Listing};

/// The file at the top of a kept copy that holds its [`Sources`].
pub(crate) const SOURCES: &str = ".launchprobe-sources.json";
/// Of one tree.
const MOST_SHIPPED: usize = 250;
const PYCACHE: &str = "__pycache__";

/// A file's length, and the seconds and nanoseconds of its last change.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Stamp(u64, i64, i64);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Kind {
    /// A script, a module, an executable or a library of the user's own.
    Code,
    /// A directory that changes when a package is installed. With it comes the sum of the names that it
    /// would have if Python had only added its cache.
    Packages(Option<u32>),
    /// A link on the way to code, with the sum of its target.
    Link(u32),
    /// A file that the copy has in place of a link, and that follows its original.
    Private,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Source(OsText, Kind, Stamp);

/// The originals that decide whether a copy is current. An environment counts as one or two directories.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Sources {
    files: Vec<Source>,
    /// The command that makes the copy again.
    pub(crate) restage: String,
}

/// What has changed since a copy was made.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Changes {
    /// Code, and directories of packages. The copy must not run.
    pub code: Vec<OsText>,
    /// Other files that the copy has its own of.
    pub data: Vec<OsText>,
    pub restage: String,
}

impl Changes {
    /// What has changed among `paths`, as the subject and verb of a sentence.
    pub fn described(paths: &[OsText]) -> String {
        let is_packages = |path: &OsText| path.path().is_dir() && !path.path().is_symlink();
        match paths {
            [] => String::new(),
            [path, ..] if is_packages(path) => format!("the packages in {path} have"),
            [path] => format!("{path} has"),
            [path, others @ ..] => format!("{path} and {} have", counted(others.len(), "other file")),
        }
    }
}

impl Stamp {
    fn of(meta: &Metadata) -> Self {
        // A directory's length differs between the clients of some filesystems.
        Self(if meta.is_dir() { 0 } else { meta.len() }, meta.mtime(), meta.mtime_nsec())
    }

    /// Some clients show whole seconds only.
    fn matches(self, other: Self) -> bool {
        (self.0, self.1) == (other.0, other.1) && (self.2 == other.2 || self.2 == 0 || other.2 == 0)
    }
}

fn names_in(dir: &Path) -> BTreeSet<std::ffi::OsString> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.file_name()).collect()
}

fn sum(names: &BTreeSet<std::ffi::OsString>) -> u32 {
    crc32fast::hash(&names.iter().map(|name| name.as_encoded_bytes()).collect::<Vec<_>>().join(&0))
}

fn target_sum(link: &Path) -> Option<u32> {
    Some(crc32fast::hash(link.read_link().ok()?.as_os_str().as_encoded_bytes()))
}

/// The links, such as `current`, through which the program and its code were named.
fn links_to_code(selection: &mut Selection) -> BTreeSet<PathBuf> {
    let request = selection.request;
    let is_used_code =
        |Use(access, path): &&Use| matches!(access, Access::Execute | Access::Map) || is_code(path.path());
    let used = request.uses.iter().filter(is_used_code).map(|Use(_, path)| path.path().to_owned());
    let searched = ["PYTHONPATH", "LD_LIBRARY_PATH"].into_iter().filter_map(|name| request.env.get_os(name));
    let given = request.argv.iter().map(PathBuf::from).chain(searched.flat_map(std::env::split_paths));
    let is_copied = |path: &PathBuf| selection.tree.stand_in(path, Listing::Partial).is_some();
    let named: Vec<_> = given.map(|path| selection.cwd.join(path)).filter(is_copied).chain(used).collect();
    let dirs: BTreeSet<_> =
        named.iter().flat_map(|path| path.ancestors()).filter(|path| !paths::is_system(path)).collect();
    let links = dirs.into_iter().filter(|path| path.is_symlink());
    links
        .filter(|link| link.parent().is_some_and(|dir| !selection.installs.is_managed(dir)))
        .map(PathBuf::from)
        .collect()
}

/// Whether a program has written a file, or launchprobe, which then gives it an older time.
fn is_written_by_program(meta: &Metadata) -> bool {
    meta.created().map_or(meta.ctime() == meta.mtime(), |born| meta.modified().is_ok_and(|modified| modified >= born))
}

impl Sources {
    /// The system's files are left out, since a login node and a compute node need not have the same.
    pub(crate) fn of(selection: &mut Selection, parts: &Parts) -> Self {
        let mut paths: Vec<(PathBuf, Kind)> = Vec::new();
        let code = selection.code.iter().filter(|(_, file)| selection.tree.has_file(file) && !paths::is_system(file));
        for (name, file) in code.filter(|(name, _)| !paths::has_extension(name, &["pyc"])) {
            let is_own = file.parent().is_some_and(|dir| !selection.installs.is_managed(dir));
            paths.extend((is_own || parts.programs.contains(name)).then(|| (name.clone(), Kind::Code)));
        }
        // The built-in program's storm lies in a scratch directory.
        for top in parts.shipped.iter().filter(|top| !top.ancestors().any(mark::is_copy)) {
            let files = selection.tree.files().map(|(file, _)| file).filter(|file| file.starts_with(top));
            paths.extend(files.take(MOST_SHIPPED).map(|file| (file, Kind::Code)));
        }
        paths.extend(
            links_to_code(selection)
                .into_iter()
                .filter_map(|link| Some((Kind::Link(target_sum(&link)?), link)))
                .map(|(kind, link)| (link, kind)),
        );
        for (dir, listed) in selection.tree.dirs.iter().map(|(dir, listed)| (Path::new(dir), listed)) {
            let private = listed.entries.iter().filter(|(_, entry)| matches!(entry, Entry::Private(_)));
            if !selection.installs.is_managed(dir) {
                paths.extend(private.map(|(name, _)| (dir.join(name), Kind::Private)));
            }
        }
        // One from which nothing was imported is not in the copy.
        let interpreters = parts.programs.iter().filter(|program| python::is_python(program));
        let searched = interpreters.flat_map(|program| python::module_dirs(program, &selection.request.env));
        let used = selection.tree.dirs.keys().map(PathBuf::from).filter(|dir| paths::name(dir).ends_with("-packages"));
        let packages: BTreeSet<_> =
            searched.filter_map(|dir| dir.join("site-packages").canonicalize().ok()).chain(used).collect();
        for dir in packages.into_iter().filter(|dir| !paths::is_system(dir)) {
            let mut names = names_in(&dir);
            paths.push((dir, Kind::Packages(names.insert(PYCACHE.into()).then(|| sum(&names)))));
        }
        paths.extend(selection.prefixes.iter().map(|prefix| (prefix.join("conda-meta"), Kind::Packages(None))));
        let stamp =
            |(path, kind): &(PathBuf, Kind)| Some(Source(OsText::new(path), *kind, Stamp::of(&path.metadata().ok()?)));
        Self { files: parallel::map(&paths, stamp).into_iter().flatten().collect(), restage: String::new() }
    }

    /// Adds files that `start` is spared, and that a pack compares once. Python renews bytecode by itself.
    pub(crate) fn add<'a>(&mut self, files: impl Iterator<Item = (&'a Path, &'a Metadata)>) {
        let known: BTreeSet<_> = self.files.iter().map(|Source(path, ..)| path.path().to_owned()).collect();
        let is_new =
            |path: &Path| !(known.contains(path) || paths::is_system(path) || paths::has_extension(path, &["pyc"]));
        let new = files.filter(|(path, _)| is_new(path));
        self.files.extend(new.map(|(path, meta)| Source(OsText::new(path), Kind::Code, Stamp::of(meta))));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// Those of the copy at `root`. `None` for a copy that has no record of them.
    pub fn read(root: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(root.join(SOURCES)).ok()?).ok()
    }

    /// Looks at each original once. With `refresh`, brings the private files of the copy at `root` up to date.
    pub fn changes(&self, root: &Path, refresh: bool) -> Changes {
        let now =
            parallel::map(&self.files, |Source(path, ..)| path.path().metadata().ok().map(|meta| Stamp::of(&meta)));
        // A node that does not see the original at all has no newer code to run.
        let is_file = |kind: &Kind| matches!(kind, Kind::Code | Kind::Private);
        let seen = self.files.iter().zip(&now).filter(|(Source(_, kind, _), now)| is_file(kind) && now.is_some());
        let seen: BTreeSet<_> = seen.filter_map(|(Source(path, ..), _)| path.path().parent()).collect();
        let mut changes = Changes { restage: self.restage.clone(), ..Changes::default() };
        for (Source(text, kind, then), now) in self.files.iter().zip(now) {
            let (path, own) = (text.path(), paths::under(root, text.path()));
            let is_current = match (kind, now) {
                (Kind::Link(then), _) => target_sum(path).is_none_or(|now| now == *then),
                (_, Some(now)) if now.matches(*then) => true,
                (Kind::Code, None) => !path.ancestors().any(|dir| seen.contains(dir)),
                (_, None) => true,
                (Kind::Code, _) => false,
                (Kind::Packages(with_cache), _) => with_cache.is_some_and(|names| names == sum(&names_in(path))),
                (Kind::Private, Some(now)) => {
                    let copy = || path.canonicalize().and_then(|file| replace_with_copy(&file, &own));
                    let meta = own.metadata().ok();
                    meta.as_ref().is_some_and(|meta| Stamp::of(meta).matches(now))
                        || refresh && !meta.as_ref().is_some_and(is_written_by_program) && copy().is_ok()
                }
            };
            if !is_current {
                let is_data = *kind == Kind::Private && !is_code(path) && !paths::is_executable(path);
                if is_data { &mut changes.data } else { &mut changes.code }.push(text.clone());
            }
        }
        changes
    }
}
