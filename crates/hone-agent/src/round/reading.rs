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

#[cfg(test)]
mod tests {
    use hone_knowledge::{KnowledgePaths, Library, Subject};

    use super::*;

    #[test]
    fn reading_takes_at_most_a_quarter_and_is_cut_between_rows() {
        let library = Library::open(&KnowledgePaths::default(), None).unwrap();
        let route = library.route(&Subject::in_words("conv2d relu")).unwrap();
        let pages = route.pages().map(|key| library.get(key).unwrap().text);
        let pages = Vec::from_iter(pages).join("\n");
        let reading = Reading {
            leads: vec!["a lead".into()],
            excerpts: library.excerpts(&route, "winograd", "").unwrap(),
        };
        let beside = |rest| {
            let render =
                |pages: &[String], leads: &[String]| Ok([leads, pages].concat().join("\n"));
            reading.fit(rest, render).unwrap()
        };
        assert_eq!(beside(3), "");
        assert_eq!(beside(60), "a lead");
        for rest in [4_000, 8_000, 16_000] {
            let text = beside(rest);
            let share = text.len() as f64 / (rest + text.len()) as f64;
            assert!((0.12..=0.25).contains(&share), "{share} beside {rest}");
            let (excerpts, pointer) = text.rsplit_once('\n').unwrap();
            assert!(pointer.contains("<routing/topics/activation-fusion.md>"));
            for line in excerpts.lines().skip(1).filter(|it| !it.starts_with('#')) {
                assert!(pages.lines().any(|whole| whole == line), "{line}");
            }
        }
        assert!(beside(8_000).contains("Winograd"));
    }
}
