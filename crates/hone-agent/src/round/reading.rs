//! Fitting what others have learnt into a brief, of which it may take a quarter.

use hone_core::Result;
use hone_knowledge::Excerpts;

/// The rest of a brief is at least this many times as long as its reading.
const REST_PER_READING: usize = 3;

#[derive(Default)]
pub struct Reading {
    /// One line each, the most useful first. They are short, so they are fitted before excerpts.
    pub leads: Vec<String>,
    pub excerpts: Excerpts,
}

impl Reading {
    /// The round's part of the brief, with as much reading as fits. `render` makes it from sections
    /// of pages and from leads, and the instructions add `other_bytes` to it. What is measured is
    /// the rendered text, so the limit holds for a user's own template too.
    pub fn fit(
        &self,
        other_bytes: usize,
        mut render: impl FnMut(&[String], &[String]) -> Result<String>,
    ) -> Result<String> {
        let bare = render(&[], &[])?;
        let max_bytes = bare.len() + (other_bytes + bare.len()) / REST_PER_READING;
        for count in (1..=self.leads.len() + self.excerpts.count()).rev() {
            let leads = &self.leads[..count.min(self.leads.len())];
            let round = render(&self.excerpts.sections(count - leads.len()), leads)?;
            if round.len() <= max_bytes {
                return Ok(round);
            }
        }
        Ok(bare)
    }
}
