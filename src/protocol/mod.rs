//! What the driver and its agents say to each other: orders, frames, and tasks on nodes with their replies.

pub mod doctor_request;
pub mod frame;
pub mod meeting;
pub(crate) mod node_error;
pub mod node_task;
pub mod order;
pub mod record;
pub(crate) mod sample_request;
pub mod sender;
