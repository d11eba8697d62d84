//! A report's headings, prose and tables, before they are given a format.

mod block;
mod plain;

pub use block::{Block, Column, Style};

use crate::model::text::{printable, printable_lines};

/// A report that is being written. Whatever goes in is made printable.
#[derive(Debug)]
pub struct Page {
    blocks: Vec<Block>,
    width: Option<usize>,
    unabridged: bool,
}

impl Page {
    /// With no `width`, nothing is wrapped or split.
    pub fn new(width: Option<usize>) -> Self {
        Self { blocks: Vec::new(), width, unabridged: false }
    }

    /// A page for a format that can fold sections away, and so has room for many.
    pub fn unabridged() -> Self {
        Self { unabridged: true, ..Self::new(None) }
    }

    pub fn is_unabridged(&self) -> bool {
        self.unabridged
    }

    /// Prose, `depth` steps in. Lines break only at spaces, so that paths stay whole.
    pub fn prose(&mut self, depth: usize, text: &str) {
        self.blocks.push(Block::Prose { depth, text: printable_lines(text) });
    }

    /// Lines that must not be broken, such as a command or a quotation.
    pub fn verbatim(&mut self, depth: usize, text: &str) {
        let lines = printable_lines(text.trim_end());
        match self.blocks.last_mut() {
            Some(Block::Verbatim { depth: same, text }) if *same == depth => text.extend(["\n", &lines]),
            _ => self.blocks.push(Block::Verbatim { depth, text: lines }),
        }
    }

    pub fn gap(&mut self) {
        if !matches!(self.blocks.last(), None | Some(Block::Gap | Block::Heading { style: Style::Implied, .. })) {
            self.blocks.push(Block::Gap);
        }
    }

    pub fn heading(&mut self, heading: &str) {
        self.start(heading, Style::Always);
    }

    /// Starts a section that needs no heading in plain text.
    pub fn implied_heading(&mut self, heading: &str) {
        self.start(heading, Style::Implied);
    }

    /// Starts one of a section's many similar parts. The part ends at the next gap.
    pub fn folded_heading(&mut self, heading: &str) {
        self.start(heading, Style::Folded);
    }

    /// Starts a section that most readers can do without.
    pub(crate) fn collapsed_heading(&mut self, heading: &str) {
        self.start(heading, Style::Collapsed);
    }

    fn start(&mut self, heading: &str, style: Style) {
        self.gap();
        self.blocks.push(Block::Heading { text: printable(heading), style });
    }

    /// Rows of a few words each and then prose.
    pub fn rows(&mut self, columns: Vec<Column>) {
        self.blocks.push(Block::Rows { columns });
    }

    /// In plain text, a table that is too wide is split, and each part repeats the `keys`.
    pub fn table(&mut self, keys: &[Column], columns: &[Column]) {
        self.blocks.push(Block::Table { keys: keys.to_vec(), columns: columns.to_vec() });
    }

    pub fn blocks(&self) -> &[Block] {
        &self.blocks
    }

    pub fn finish(self) -> String {
        plain::lay_out(&self.blocks, self.width)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wide_table_is_split_and_keeps_its_keys() {
        let mut page = Page::new(Some(20));
        let figures = |heading| Column::figures(heading, [Some("1".to_owned()), None]);
        page.table(&[Column::words("cell", ["a".into(), "b\x1b".into()])], &[figures("loading"), figures("wall")]);
        insta::assert_snapshot!(page.finish().replace(' ', "."), @r"
        ..cell.....loading
        ..a..............1
        ..b\u{1b}........-

        ..cell.....wall
        ..a...........1
        ..b\u{1b}.....-
        ");
    }

    #[test]
    fn the_prose_of_rows_is_wrapped_in_its_column() {
        let mut page = Page::new(Some(40));
        let column = |entries: [&str; 2]| Column::words("", entries.map(String::from));
        page.rows(vec![column(["ok", "skipped"]), column(["fine", "there is no other rank on the node"])]);
        insta::assert_snapshot!(page.finish().replace(' ', "."), @r"
        ..ok.......fine
        ..skipped..there.is.no.other.rank.on.the
        ...........node
        ");
    }

    #[test]
    fn a_table_whose_keys_fill_the_width_becomes_a_list() {
        let mut page = Page::new(Some(24));
        let keys = [Column::words("location", ["scratch".into()]), Column::words("env", ["UCX_TLS=tcp".into()])];
        page.table(&keys, &[Column::figures("failed", [Some("0/5".into())]), Column::figures("wall", [None])]);
        insta::assert_snapshot!(page.finish().replace(' ', "."), @r"
        ..location.scratch,.env
        ....UCX_TLS=tcp
        ......failed:.0/5
        ......wall:.-
        ");
    }
}
