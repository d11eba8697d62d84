//! What a batch scheduler grants, offers and refuses.

pub(super) mod allocation;
pub(super) mod broadcast;
pub(super) mod refusal;
pub(super) mod request;
