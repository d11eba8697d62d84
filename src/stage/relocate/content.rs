//! What one file of a copy holds: the original's bytes, with the paths in them pointed into the copy.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use object::elf::{DT_NEEDED, DT_RPATH, DT_RUNPATH};
use serde::{Deserialize, Serialize};

use super::rpath::{self, Patches};
use super::syntax::{Syntax, read_script};
use super::template::{ANY_ROOT, Template};
use crate::binary::elf::Elf;
use crate::binary::shebang::Shebang;
use crate::model::text::OsText;
use crate::stage::manifest::Manifest;
use crate::stage::paths;
use crate::stage::select::tree::Listing;

/// How a copied file differs from its original, for any root.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rewrite {
    /// The entries of the dynamic section that change: each one's tag, old text and new text.
    Elf(Vec<(u32, OsText, Template)>),
    /// The whole new content.
    Text(Template),
}

impl Rewrite {
    /// For `original`, the file at `path`. `None` if the file is copied as it is.
    pub fn of(manifest: &Manifest, path: &Path, original: &File, meta: &Metadata) -> Option<Self> {
        let executable = meta.mode() & 0o111 != 0;
        // What is no sound ELF file for this machine is not loaded here.
        if (executable || paths::is_library(path))
            && let Ok(Some(elf)) = Elf::read(original)
        {
            let moved = |(_, tag, text): &(_, u32, OsString)| {
                Some((*tag, OsText::new(text), Template::of(moved_entry(manifest, *tag, text)?)))
            };
            let entries: Vec<_> = elf.texts.iter().filter_map(moved).collect();
            return (!entries.is_empty()).then_some(Self::Elf(entries));
        }
        let syntax = syntax(manifest, path, executable)?;
        Some(manifest.rewrite(&read_script(path)?, syntax)).filter(Template::names_root).map(Self::Text)
    }

    /// How many of the `len` bytes of the original the copy starts from.
    pub fn kept(rewrite: Option<&Self>, len: u64) -> u64 {
        if matches!(rewrite, Some(Self::Text(_))) { 0 } else { len }
    }

    /// What to write over and after the kept bytes, which `file` holds, for the copy that runs from `root`.
    pub fn patches(&self, file: &File, root: &Path) -> Patches {
        let entries = match self {
            Self::Text(text) => return vec![(0, text.fill(root))],
            Self::Elf(entries) => entries,
        };
        let moved = |tag, text: &OsStr| {
            let (.., new) = entries.iter().find(|(known, old, _)| *known == tag && old.0 == text)?;
            Some(OsString::from_vec(new.fill(root)))
        };
        Elf::read(file).ok().flatten().and_then(|elf| rpath::patches(file, &elf, moved)).unwrap_or_default()
    }
}

/// The first `kept` bytes of `original`, with `patches` written over and after them.
pub struct Content {
    pub original: File,
    pub meta: Metadata,
    pub kept: u64,
    pub patches: Patches,
}

impl Content {
    /// The content for `original`, the file at `path`, in the copy that runs from `root`.
    pub fn new(manifest: &Manifest, path: &Path, original: File, root: &Path) -> io::Result<Self> {
        let meta = original.metadata()?;
        let rewrite = Rewrite::of(manifest, path, &original, &meta);
        let patches = rewrite.as_ref().map(|rewrite| rewrite.patches(&original, root)).unwrap_or_default();
        Ok(Self { kept: Rewrite::kept(rewrite.as_ref(), meta.len()), original, meta, patches })
    }
}

pub fn shrank() -> io::Error {
    io::Error::other("it shrank while it was being copied")
}

/// How a file names paths, if it is a kind whose paths decide what is loaded.
fn syntax(manifest: &Manifest, path: &Path, executable: bool) -> Option<Syntax> {
    let name = paths::name(path);
    if name == "pyvenv.cfg" || name.ends_with(".pth") || name.ends_with(".egg-link") {
        Some(Syntax::Lines)
    } else if name.starts_with("__editable__") && name.ends_with(".py") {
        Some(Syntax::Python)
    } else {
        let is_command =
            || executable && path.parent().is_some_and(|dir| dir.ends_with("bin")) && Shebang::of(path).is_some();
        manifest.texts.get(path).copied().or_else(|| is_command().then(|| Syntax::of(path))?)
    }
}

/// A dynamic entry's new text, if it names anything in the copy by an absolute path, or a bound library.
fn moved_entry(manifest: &Manifest, tag: u32, text: &OsStr) -> Option<OsString> {
    let root = Path::new(ANY_ROOT);
    let stand_in = |path: &Path| path.is_absolute().then(|| manifest.tree.stand_in(path, Listing::Partial))?;
    match tag {
        DT_NEEDED => {
            let library = manifest.bound.get(text).cloned().or_else(|| stand_in(text.as_ref()))?;
            Some(paths::under(root, &library).into())
        }
        DT_RPATH | DT_RUNPATH => {
            let mut dirs: Vec<PathBuf> = Vec::new();
            for dir in std::env::split_paths(text) {
                let moved = stand_in(&dir);
                let shown = moved.as_ref().and_then(|moved| manifest.tree.dir(moved)).map(|dir| dir.listing);
                dirs.extend(moved.map(|moved| paths::under(root, &moved)));
                dirs.extend(shown.is_none_or(|shown| shown == Listing::Partial).then_some(dir));
            }
            std::env::join_paths(dirs).ok().filter(|new| new != text)
        }
        _ => None,
    }
}
