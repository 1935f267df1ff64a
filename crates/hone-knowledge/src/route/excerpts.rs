//! The parts of a route's pages that are most worth a place in a brief.

use hone_core::{Result, text};

use super::Route;
use crate::pack::blocks::{self, Block};
use crate::{Filter, Library};

const MAX_EXCERPTS: usize = 24;
/// A longer block would crowd out several others.
const MAX_BYTES: usize = 1500;
/// What the best block of each page is worth, where that of the page before it is worth 1.
const NEXT_PAGE: f32 = 0.6;
/// What a block is worth that has none of the task's words, where the best has 1. Less is left of
/// it the further down its page it is, since pages begin with the usual case.
const UNMATCHED: f32 = 0.5;

/// Paragraphs, items and rows of the pages, the most useful first.
#[derive(Default)]
pub struct Excerpts {
    /// The key and the title of each page of the route.
    pages: Vec<(String, String)>,
    ranked: Vec<Excerpt>,
}

struct Excerpt {
    page: usize,
    /// Its place in the page.
    place: usize,
    worth: f32,
    heading: String,
    columns: String,
    text: String,
}

impl Library {
    /// Only the topics' pages are excerpted. The others are maps of code, and are named.
    pub fn excerpts(&self, route: &Route, words: &str) -> Result<Excerpts> {
        let filter = Filter::default();
        let query = self.query(words, &filter);
        let mut excerpts = Excerpts::default();
        for key in route.pages() {
            let Some(entry) = self.find(key)? else {
                continue;
            };
            let page = excerpts.pages.len();
            excerpts.pages.push((entry.key, entry.title));
            if route.topic_pages().all(|topic_page| topic_page != key) {
                continue;
            }
            let mut blocks = blocks::blocks(&entry.text);
            blocks.retain(|block| block.text.len() <= MAX_BYTES);
            let matches = query.worths(&Vec::from_iter(blocks.iter().map(|block| block.text)));
            let best = matches.iter().copied().fold(f32::MIN_POSITIVE, f32::max);
            for (place, Block { heading, columns, text }) in blocks.into_iter().enumerate() {
                let mut worth = matches[place] / best + UNMATCHED / (1.0 + 0.1 * place as f32);
                // The first paragraph of the first page says what bounds such a kernel.
                if page == 0 && place == 0 {
                    worth = f32::MAX;
                }
                excerpts.ranked.push(Excerpt {
                    page,
                    place,
                    worth: worth * NEXT_PAGE.powi(page as i32),
                    heading: heading.into(),
                    columns: columns.into(),
                    text: text.into(),
                });
            }
        }
        excerpts.ranked.sort_by(|a, b| b.worth.total_cmp(&a.worth));
        excerpts.ranked.truncate(MAX_EXCERPTS);
        Ok(excerpts)
    }
}

impl Excerpts {
    /// The largest `count` that adds anything to [`Self::sections`].
    pub fn count(&self) -> usize {
        self.ranked.len() + usize::from(!self.pages.is_empty())
    }

    /// The best `count` things to say, as Markdown. The first of them is the list of all the pages,
    /// which is printed last. Each page's excerpts are in the page's order.
    pub fn sections(&self, count: usize) -> Vec<String> {
        if count == 0 || self.pages.is_empty() {
            return Vec::new();
        }
        let mut chosen = Vec::from_iter(self.ranked.iter().take(count - 1));
        chosen.sort_by_key(|excerpt| (excerpt.page, excerpt.place));
        let of_pages = chosen.chunk_by(|a, b| a.page == b.page);
        let mut sections = Vec::from_iter(of_pages.map(|own| self.section(own)));
        let keys = self.pages.iter().map(|(key, _)| format!("<{key}>"));
        sections.push(format!("The rest is in {}.", text::join(keys, ", ")));
        sections
    }

    /// `excerpts` are all of one page.
    fn section(&self, excerpts: &[&Excerpt]) -> String {
        let (key, title) = &self.pages[excerpts[0].page];
        let mut lines = vec![format!("## {title} <{key}>")];
        for own in excerpts.chunk_by(|a, b| (&a.heading, &a.columns) == (&b.heading, &b.columns)) {
            let Excerpt { heading, columns, .. } = own[0];
            if !heading.is_empty() {
                lines.push(format!("### {heading}"));
            }
            if !columns.is_empty() {
                lines.push(columns.clone());
            }
            lines.extend(own.iter().map(|excerpt| excerpt.text.clone()));
        }
        lines.join("\n")
    }
}
