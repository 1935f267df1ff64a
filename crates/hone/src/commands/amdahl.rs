//! What faster parts do for a whole program.

use hone_core::scan::share_saved;

/// Each part has its share of the program's time, and its own speed-up.
pub fn speedup(parts: impl IntoIterator<Item = (f64, f64)>) -> f64 {
    let saved = |(share, speedup)| share_saved(share, speedup);
    let left = 1.0 - parts.into_iter().map(saved).sum::<f64>();
    1.0 / left.max(f64::EPSILON)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_time_outside_the_parts_stays() {
        assert_eq!(super::speedup([(0.5, 4.0), (0.25, 2.0)]), 2.0);
        assert_eq!(super::speedup([]), 1.0);
    }
}
