//! Fills a copy from a pack, as the pack arrives.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, ensure};
use nix::fcntl::AT_FDCWD;

use super::index::{DAMAGED, Index, PackedFile};
use crate::stage::transfer::copy::{self, Copied};
use crate::stage::transfer::writer::Writer;

const BUFFER: usize = 1 << 20;

/// Fills the claimed directory `root` from a stream, checks the stream, and flushes the files. After an error the
/// caller removes the directory.
pub fn unpack(input: &mut dyn Read, root: &Path) -> Result<Copied> {
    let mut input = BufReader::with_capacity(BUFFER, input);
    let index = Index::read(&mut input)?;
    unpack_to(&index, &mut input, root, index.run_root.as_ref().map_or(root, |root| root.path()))?;
    Ok(index.size.into())
}

/// As [`unpack`], once the index has been read, for a copy that will run from `run_root`.
pub(crate) fn unpack_to(index: &Index, input: &mut impl BufRead, root: &Path, run_root: &Path) -> Result<()> {
    copy::check_root(run_root)?;
    let never = AtomicBool::new(false);
    let writer = Writer::new(root, index.room(), &never)?;
    let dirs: Vec<_> = index.dirs.iter().map(|(dir, attributes)| (dir.path(), *attributes)).collect();
    writer.make_dirs(&dirs)?;
    let mut bytes = BufReader::with_capacity(BUFFER, zstd::Decoder::with_buffer(input)?.single_frame());
    writer.flushing(|| {
        index.files.iter().try_for_each(|file| unpack_file(file, &mut bytes, &writer, run_root))?;
        // The checksum is compared at the frame's end.
        ensure!(bytes.fill_buf().context(DAMAGED)?.is_empty(), DAMAGED);
        // Last, so that nothing is written through a link.
        index.links.iter().try_for_each(|(link, target)| {
            let made = std::os::unix::fs::symlink(target.path(), writer.path(link.path()));
            made.map_err(|error| writer.failed(link.path(), error))
        })
    })?;
    writer.finish(&dirs)
}

fn unpack_file(packed: &PackedFile, bytes: &mut impl BufRead, writer: &Writer, run_root: &Path) -> Result<()> {
    let (path, mut left) = (packed.path.path(), packed.len);
    let mut unread = None;
    let fill = |mut file: &File| {
        while left > 0 {
            let block = match bytes.fill_buf() {
                Ok(block @ [_, ..]) => &block[..left.min(block.len() as u64) as usize],
                ended => {
                    unread = Some(ended.err().unwrap_or(io::ErrorKind::UnexpectedEof.into()));
                    return Ok(());
                }
            };
            let len = file.write_all(block).map(|()| block.len())?;
            bytes.consume(len);
            left -= len as u64;
        }
        let patches = packed.rewrite.iter().flat_map(|rewrite| rewrite.patches(file, run_root));
        patches.into_iter().try_for_each(|(at, bytes)| file.write_all_at(&bytes, at))
    };
    writer.file(AT_FDCWD, &writer.path(path), packed.attributes, fill).map_err(|error| writer.failed(path, error))?;
    unread.map_or(Ok(()), Err).context(DAMAGED)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use proptest::prelude::*;

    use super::*;
    use crate::stage::{Manifest, Request, pack, under};

    const CONTENT: &str = "content";

    /// Packs a file and a link, and gives what the link leads to after `damage`.
    fn unpacked(damage: impl FnOnce(&mut Vec<u8>)) -> Result<String> {
        let top = tempfile::tempdir().unwrap();
        let data = top.path().canonicalize().unwrap().join("data");
        fs::create_dir(&data).unwrap();
        fs::write(data.join("file"), CONTENT).unwrap();
        std::os::unix::fs::symlink("file", data.join("link")).unwrap();
        let request =
            Request { argv: vec!["in-an-image".into()], ship: vec![data.clone()], wrapped: true, ..Request::default() };
        let mut stream = Vec::new();
        pack(&Manifest::build(&request).unwrap(), "/root".as_ref(), true, &mut stream, &AtomicBool::new(false))
            .unwrap();
        damage(&mut stream);
        let root = tempfile::tempdir_in(&top).unwrap();
        unpack(&mut &*stream, root.path())?;
        Ok(fs::read_to_string(under(root.path(), &data.join("link")))?)
    }

    #[test]
    fn a_stream_arrives_whole_unless_its_content_or_checksum_is_damaged() {
        assert_eq!(unpacked(|_| {}).unwrap(), CONTENT);
        assert!(unpacked(|stream| _ = stream.pop()).is_err());
        assert!(unpacked(|stream| *stream.last_mut().unwrap() ^= 1).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 40, ..crate::model::seeded() })]

        /// A few bits of a frame's header mean nothing.
        #[test]
        fn damage_never_gives_another_copy(at: prop::sample::Index, bit in 0..8u8) {
            prop_assert!(unpacked(|stream| stream.truncate(at.index(stream.len()))).is_err());
            let flipped = unpacked(|stream| *at.get_mut(stream) ^= 1u8 << bit);
            prop_assert!(flipped.ok().is_none_or(|content| content == CONTENT));
        }
    }
}
