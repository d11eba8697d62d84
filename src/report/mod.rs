//! Renders results, one file a format. A pure function of what was stored.

mod anonymize;
mod cell;
mod compare;
pub mod formats;
pub mod sections;
mod stored;
mod subject;
mod summary;
mod suspects;

pub use anonymize::Anonymizer;
pub use compare::MOST_RUNS;
pub(crate) use compare::{Change, regression};
pub(crate) use formats::render::render_with;
pub use formats::render::{Format, render};
pub use stored::Stored;
pub use summary::Summary;

released_names!(report);
