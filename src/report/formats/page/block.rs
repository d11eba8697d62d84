//! What a page is made of.

use serde::Serialize;

use crate::model::text::printable;

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Block {
    /// Starts a section.
    Heading { text: String, style: Style },
    /// Sentences, `depth` steps in.
    Prose { depth: usize, text: String },
    /// Lines that must not be broken.
    Verbatim { depth: usize, text: String },
    /// The end of a paragraph.
    Gap,
    /// A table, whose `keys` tell its rows apart.
    Table { keys: Vec<Column>, columns: Vec<Column> },
    /// A table whose last column is prose. Plain text wraps that column, and omits the headings.
    Rows { columns: Vec<Column> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Style {
    /// In every format.
    Always,
    /// Not in plain text, where the section speaks for itself.
    Implied,
    /// Within a section. Formats that can fold hide the paragraph until the reader opens it.
    Folded,
    /// A whole section that formats which can fold hide until the reader opens it.
    Collapsed,
}

#[derive(Clone, Debug, Serialize)]
pub struct Column {
    pub heading: String,
    pub entries: Vec<String>,
    /// Figures are aligned right.
    pub figures: bool,
}

impl Column {
    pub fn words(heading: impl ToString, entries: impl IntoIterator<Item = String>) -> Self {
        let entries = entries.into_iter().map(|entry| printable(&entry)).collect();
        Self { heading: printable(&heading.to_string()), entries, figures: false }
    }

    /// An unknown figure is shown as a dash.
    pub fn figures(heading: impl ToString, entries: impl IntoIterator<Item = Option<String>>) -> Self {
        Self { figures: true, ..Self::words(heading, entries.into_iter().map(|entry| entry.unwrap_or("-".into()))) }
    }

    pub fn entry(&self, row: usize) -> &str {
        self.entries.get(row).map_or("", String::as_str)
    }
}
