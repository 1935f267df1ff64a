//! The values that a size may take.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SizeRange {
    pub min: i64,
    pub max: i64,
    pub multiple_of: i64,
}

impl SizeRange {
    pub fn contains(self, size: i64) -> bool {
        (self.min..=self.max).contains(&size) && size % self.multiple_of == 0
    }

    /// The smallest size in steps of `multiple_of`. It is never zero, since an empty tensor would
    /// test nothing.
    pub(crate) fn min_step(self) -> i64 {
        (self.min.max(1) - 1) / self.multiple_of + 1
    }

    pub(crate) fn max_step(self) -> i64 {
        self.max / self.multiple_of
    }

    /// Returns the size at `step`, clamped to the range.
    pub(crate) fn size_at(self, step: i64) -> i64 {
        step.max(self.min_step()).min(self.max_step()) * self.multiple_of
    }
}

impl std::fmt::Display for SizeRange {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} to {}", self.min, self.max)?;
        if self.multiple_of > 1 {
            write!(f, ", in multiples of {}", self.multiple_of)?;
        }
        Ok(())
    }
}
