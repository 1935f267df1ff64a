//! Dispatchers: a candidate that is nothing but a list of others, each with the sizes that it
//! serves.
//!
//! ```text
//! // hone: dispatch attempt-3/kernel.cu if rows <= 128
//! // hone: dispatch attempt-7/kernel.cu
//! ```

use crate::{Error, Expr, Result, Scope};

pub const MAX_BRANCHES: usize = 64;

/// One line of a dispatcher. A kernel's files are those in the first folder of its path.
#[derive(Clone, Debug, PartialEq)]
pub struct Branch<Kernel> {
    pub kernel: Kernel,
    /// The condition on the sizes. The last branch has none.
    pub test: Option<Expr>,
}

impl std::str::FromStr for Branch<String> {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (path, test) = match text.split_once(" if ") {
            Some((path, test)) => (path, Some(test.parse()?)),
            None => (text, None),
        };
        Ok(Self {
            kernel: path.trim().into(),
            test,
        })
    }
}

/// Returns the index of the first branch whose test holds.
pub fn chosen<Kernel>(branches: &[Branch<Kernel>], sizes: &Scope) -> Option<usize> {
    branches.iter().position(|branch| {
        branch
            .test
            .as_ref()
            .is_none_or(|test| test.holds(sizes) == Ok(true))
    })
}
