//! When staging pays.

/// After how many launches a copy that took `staging` seconds has paid, if each launch saves `saved` seconds.
pub(crate) fn launches_to_break_even(staging: f64, saved: f64) -> Option<u64> {
    (saved > 0.0).then(|| (staging / saved).ceil().max(1.0) as u64)
}
