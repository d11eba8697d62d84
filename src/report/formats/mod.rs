//! Text, Markdown, HTML, CSV and bundles.

pub mod bundle;
pub(crate) mod csv;
pub(crate) mod html;
mod junit;
pub(crate) mod markdown;
pub(crate) mod page;
pub(crate) mod render;
