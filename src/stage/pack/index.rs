//! What a pack holds, and the checks that keep its entries inside their copy.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use crate::model::text::OsText;
use crate::stage::relocate::content::Rewrite;
use crate::stage::relocate::sources::Sources;
use crate::stage::relocate::start::is_start_file;
use crate::stage::transfer::writer::{Attributes, Size};

const SIGNATURE: &str = "launchprobe pack ";
const FORMAT: u32 = 1;
/// Of all files together, unpacked.
const MOST_BYTES: u64 = 200_000_000_000;
/// Room for over a million names.
const LONGEST_INDEX: u64 = 400_000_000;
pub(crate) const DAMAGED: &str = "the pack is damaged or cut short";

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Index {
    /// Tells this pack from every other.
    pub id: u64,
    /// Of the originals, without the files that launchprobe adds.
    pub size: Size,
    /// Where the copy will run from, if that was known.
    pub run_root: Option<OsText>,
    /// For a pack that outlives its command.
    pub origin: Option<Origin>,
    pub(super) dirs: Vec<(OsText, Attributes)>,
    pub(super) files: Vec<PackedFile>,
    /// Each link, and its target.
    pub(super) links: Vec<(OsText, OsText)>,
}

/// What a pack was made from.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub sources: Sources,
    /// The program's arguments, with secrets masked.
    pub arguments: Vec<OsText>,
    /// How long discovery's launch took, if it passed.
    pub start_seconds: Option<f64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct PackedFile {
    pub path: OsText,
    pub attributes: Attributes,
    /// How many bytes of the second frame are this file's.
    pub len: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rewrite: Option<Rewrite>,
}

impl Index {
    /// Whether a file starts as a pack of any format does.
    pub fn is_pack(input: &mut impl BufRead) -> bool {
        input.fill_buf().is_ok_and(|start| start.starts_with(SIGNATURE.as_bytes()))
    }

    /// Reads the start of a pack, and leaves `input` at the files' bytes.
    pub fn read(input: &mut impl BufRead) -> Result<Self> {
        let mut line = Vec::new();
        input.take(SIGNATURE.len() as u64 + 10).read_until(b'\n', &mut line)?;
        let format =
            line.strip_prefix(SIGNATURE.as_bytes()).and_then(|rest| str::from_utf8(rest).ok()?.trim().parse().ok());
        match format {
            Some(FORMAT) => {}
            Some(format) => bail!("the pack has format {format}, and this launchprobe reads format {FORMAT}"),
            None => bail!("the file is no pack, or its start is damaged"),
        }
        // Nothing is parsed before its checksum has passed.
        let (frame, mut json) = (zstd::Decoder::with_buffer(input)?.single_frame(), Vec::new());
        BufReader::new(frame).take(LONGEST_INDEX).read_to_end(&mut json).context(DAMAGED)?;
        let index: Self = serde_json::from_slice(&json).context(DAMAGED)?;
        index.check()?;
        Ok(index)
    }

    pub(super) fn write(&self, out: &mut impl Write) -> Result<()> {
        self.check()?;
        let json = serde_json::to_vec(self)?;
        ensure!(json.len() as u64 <= LONGEST_INDEX, "the copy has too many files for a pack. Use --exclude");
        writeln!(out, "{SIGNATURE}{FORMAT}")?;
        let mut frame = zstd::Encoder::new(out, 0)?;
        frame.include_checksum(true)?;
        frame.write_all(&json)?;
        frame.finish()?;
        Ok(())
    }

    /// What unpacking takes.
    pub fn room(&self) -> Size {
        let bytes = self.files.iter().fold(0, |sum: u64, file| sum.saturating_add(file.len));
        Size { files: self.files.len() as u64, bytes, others: (self.dirs.len() + self.links.len()) as u64 }
    }

    /// Every entry lies in a directory that the pack itself makes, so none is reached through a link.
    fn check(&self) -> Result<()> {
        let [bytes, most] = [self.room().bytes, MOST_BYTES].map(ByteSize);
        ensure!(
            bytes <= most,
            "the files take {}, and a pack holds {} at most",
            bytes.display().si(),
            most.display().si()
        );
        let dirs: HashSet<&Path> = self.dirs.iter().map(|(dir, _)| dir.path()).chain([Path::new("/")]).collect();
        let others = self.dirs.iter().map(|(dir, _)| dir).chain(self.links.iter().map(|(link, _)| link));
        let names = self.files.iter().map(|file| (&file.path, true)).chain(others.map(|path| (path, false)));
        for (text, is_file) in names.filter(|(text, _)| text.0 != "/") {
            let (path, parts) = (text.path(), || text.as_bytes().split(|&byte| byte == b'/').skip(1));
            let is_plain = path.is_absolute() && parts().all(|part| !matches!(part, b"" | b"." | b".."));
            // The marks at the top of a copy are launchprobe's to write.
            let is_mark = parts().next().is_some_and(|top| top.starts_with(b".launchprobe"))
                && !(is_file && parts().count() == 1 && path.file_name().is_some_and(is_start_file));
            ensure!(
                is_plain && !is_mark && path.parent().is_some_and(|dir| dirs.contains(dir)),
                "the pack has an entry, {text}, that would lie outside its copy"
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn index(dirs: &[&str], files: &[&str], links: &[&str]) -> Index {
        let attributes = Attributes::new(0o700);
        let file = |path: &&str| PackedFile { path: OsText::new(path), attributes, len: 1, rewrite: None };
        Index {
            id: 1,
            size: Size::default(),
            run_root: None,
            origin: None,
            dirs: dirs.iter().map(|dir| (OsText::new(dir), attributes)).collect(),
            files: files.iter().map(file).collect(),
            links: links.iter().map(|link| (OsText::new(link), OsText::new("/home"))).collect(),
        }
    }

    #[test]
    fn no_entry_leaves_the_copy() {
        assert!(index(&["/", "/a", "/a/b"], &["/start", "/.launchprobe-check", "/a/b/c"], &["/a/l"]).check().is_ok());
        for bad in [
            index(&["/.."], &[], &[]),
            index(&["/a"], &["/a/../../b"], &[]),
            index(&[], &["relative"], &[]),
            index(&[], &["//etc/passwd"], &[]),
            index(&[], &[], &["/link", "/link/through"]),
            index(&[], &["/link/through"], &["/link"]),
            index(&[], &[], &["/.launchprobe-kept"]),
            index(&[], &["/.launchprobe-kept"], &[]),
        ] {
            assert!(bad.check().unwrap_err().to_string().contains("outside its copy"), "{bad:?}");
        }
    }

    #[test]
    fn a_pack_above_the_limit_or_of_a_later_format_is_refused() {
        let mut huge = index(&[], &["/a", "/b"], &[]);
        huge.files.iter_mut().for_each(|file| file.len = u64::MAX);
        assert!(huge.check().unwrap_err().to_string().contains("200.0 GB at most"));
        assert!(Index::read(&mut &b"launchprobe pack 2\n"[..]).unwrap_err().to_string().contains("has format 2"));
    }
}
