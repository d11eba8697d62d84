//! Writes a pack.

use std::collections::BTreeSet;
use std::fs::{File, Metadata};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result};

use super::index::{Index, Origin, PackedFile};
use crate::host::parallel;
use crate::model::text::OsText;
use crate::stage::manifest::Manifest;
use crate::stage::relocate::bytecode::Bytecode;
use crate::stage::relocate::content::{Rewrite, shrank};
use crate::stage::relocate::start::{StartContent, StartFile, restage_command, start_files};
use crate::stage::select::tree::Entry;
use crate::stage::transfer::copy::{self, Copied};
use crate::stage::transfer::file_bytes::check_cancel;
use crate::stage::transfer::writer::Attributes;

const BUFFER: usize = 1 << 20;
/// Each holds a window of its own, and a login node is shared.
const MOST_THREADS: usize = 8;

/// What a pack is for, which decides how hard it is compressed.
pub(crate) enum Effort<'a> {
    /// One copy that will run from this root. With `keep`, the copy gets a start script.
    Once { run_root: &'a Path, keep: bool },
    /// Many jobs.
    Lasting { bytecode: Bytecode, start_seconds: Option<f64> },
}

/// Where a file's bytes come from.
enum Bytes {
    Original(Box<Metadata>),
    Made(Vec<u8>),
}

/// Writes the copy that will run from `run_root` to a stream. With `keep`, the copy gets a start script.
pub fn pack(
    manifest: &Manifest,
    run_root: &Path,
    keep: bool,
    out: &mut dyn Write,
    cancel: &AtomicBool,
) -> Result<Copied> {
    Ok(write(manifest, Effort::Once { run_root, keep }, out, cancel)?.size.into())
}

pub(crate) fn write(manifest: &Manifest, effort: Effort, out: &mut dyn Write, cancel: &AtomicBool) -> Result<Index> {
    let mut dirs: Vec<_> = copy::dirs(manifest)?.into_iter().map(|(dir, it)| (OsText::new(dir), it)).collect();
    let mut files = originals(manifest, cancel)?;
    let (run_root, keep, origin, level) = match effort {
        Effort::Once { run_root, keep } => (copy::check_root(run_root).map(|()| Some(run_root))?, keep, None, 1),
        Effort::Lasting { bytecode, start_seconds } => {
            let origin = origin(manifest, &files, start_seconds)?;
            add_bytecode(manifest, bytecode, &mut dirs, &mut files);
            (None, true, Some(origin), 6)
        }
    };
    files.extend(keep.then(|| start_files(manifest, run_root)).transpose()?.into_iter().flatten().map(start_file));
    let held: BTreeSet<_> = files.iter().map(|(file, _)| file.path.path().to_owned()).collect();
    let links = manifest.tree.entries().filter(|(path, entry)| !entry.is_copied() && !held.contains(path));
    let links = links.map(|(path, entry)| (OsText::new(&path), OsText::new(manifest.tree.link_target(&path, entry))));
    let (files, bytes): (Vec<_>, Vec<_>) = files.into_iter().unzip();
    let (id, size, run_root) = (fastrand::u64(..), copy::size(manifest), run_root.map(OsText::new));
    let index = Index { id, size, run_root, origin, dirs, files, links: links.collect() };

    let mut out = BufWriter::with_capacity(BUFFER, out);
    index.write(&mut out)?;
    let mut frame = zstd::Encoder::new(&mut out, level)?;
    frame.include_checksum(true)?;
    frame.multithread(std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS) as u32)?;
    for (file, bytes) in index.files.iter().zip(bytes) {
        match bytes {
            Bytes::Made(bytes) => frame.write_all(&bytes),
            Bytes::Original(meta) => put_original(file, &meta, &mut frame, cancel),
        }
        .with_context(|| format!("cannot pack {}", file.path))?;
    }
    frame.finish()?.flush()?;
    Ok(index)
}

fn originals(manifest: &Manifest, cancel: &AtomicBool) -> Result<Vec<(PackedFile, Bytes)>> {
    // The program may since have deleted a file that it does not need.
    let is_there =
        |(path, entry): &(PathBuf, Entry)| matches!(entry, Entry::File(_)) || entry.is_copied() && path.is_file();
    let paths: Vec<_> = manifest.tree.entries().filter(is_there).map(|(path, _)| path).collect();
    let describe = |path: &Path| {
        check_cancel(cancel)?;
        let file = File::open(path)?;
        let meta = file.metadata()?;
        let rewrite = Rewrite::of(manifest, path, &file, &meta);
        let (attributes, len) = ((&meta).into(), Rewrite::kept(rewrite.as_ref(), meta.len()));
        io::Result::Ok((PackedFile { path: OsText::new(path), attributes, len, rewrite }, Bytes::Original(meta.into())))
    };
    parallel::try_map(&paths, |path| describe(path).with_context(|| format!("cannot pack {}", path.display())))
}

fn origin(manifest: &Manifest, files: &[(PackedFile, Bytes)], start_seconds: Option<f64>) -> Result<Origin> {
    let (kept, mut sources) = manifest.kept.clone().context("the pack's originals are not known")?;
    sources.restage = restage_command(&kept, None)?;
    sources.add(files.iter().filter_map(|(file, bytes)| match bytes {
        Bytes::Original(meta) if manifest.tree.has_file(file.path.path()) => Some((file.path.path(), &**meta)),
        _ => None,
    }));
    let argv = kept.secrets.mask_all(kept.settings.program.argv)?;
    Ok(Origin { sources, arguments: argv.into_iter().skip(1).collect(), start_seconds })
}

fn add_bytecode(
    manifest: &Manifest,
    bytecode: Bytecode,
    dirs: &mut Vec<(OsText, Attributes)>,
    files: &mut Vec<(PackedFile, Bytes)>,
) {
    files.retain(|(file, _)| !bytecode.contains_key(file.path.path()));
    let new: BTreeSet<_> = bytecode.keys().filter_map(|path| path.parent()).collect();
    let new = new.into_iter().filter(|dir| manifest.tree.dir(dir).is_none());
    dirs.extend(new.map(|dir| (OsText::new(dir), Attributes::new(0o755))));
    files.extend(bytecode.into_iter().map(|(path, bytes)| made(&path, 0o644, bytes, None)));
}

fn start_file(StartFile { name, mode, content }: StartFile) -> (PackedFile, Bytes) {
    let path = Path::new("/").join(name);
    match content {
        StartContent::Text(text) => made(&path, mode, Vec::new(), Some(Rewrite::Text(text))),
        StartContent::Bytes(bytes) => made(&path, mode, bytes, None),
    }
}

fn made(path: &Path, mode: u32, bytes: Vec<u8>, rewrite: Option<Rewrite>) -> (PackedFile, Bytes) {
    let (path, attributes, len) = (OsText::new(path), Attributes::new(mode), bytes.len() as u64);
    (PackedFile { path, attributes, len, rewrite }, Bytes::Made(bytes))
}

fn put_original(file: &PackedFile, then: &Metadata, out: &mut impl Write, cancel: &AtomicBool) -> io::Result<()> {
    let original = File::open(file.path.path())?;
    let mut reader = BufReader::with_capacity(BUFFER.min(file.len as usize), &original);
    let mut left = file.len;
    while left > 0 {
        check_cancel(cancel)?;
        left -=
            Some(io::copy(&mut reader.by_ref().take(left.min(8 << 20)), out)?).filter(|&n| n > 0).ok_or_else(shrank)?;
    }
    match original.metadata()?.modified()? == then.modified()? {
        true => Ok(()),
        false => Err(io::Error::other("it changed while it was being read")),
    }
}
