//! The parts of a route's pages that are most worth a place in a brief.

use hone_core::{Result, text};

use super::Route;
use crate::index::Query;
use crate::pack::blocks::{self, Block};
use crate::{Filter, Library};

const MAX_EXCERPTS: usize = 24;
/// A longer block would crowd out several others.
const MAX_BYTES: usize = 1500;
/// What a page's blocks are worth, where those of the page before it are worth 1.
const NEXT_PAGE: f32 = 0.6;
/// What it counts that a block suits the round, where suiting the task counts 1, in its heading
/// and again in its text.
const OF_THE_ROUND: f32 = 0.3;
/// What it counts that a block is the first of its page. Less is left of it further down, since
/// pages begin with the usual case.
const EARLY: f32 = 1.0;
/// What it counts that a block opens its section, and so needs no other to be understood.
const OPENING: f32 = 0.4;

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
    /// `task` and `round` are a few words about each. Only the topics' pages are excerpted. The
    /// others are maps of code, and are only named.
    pub fn excerpts(&self, route: &Route, task: &str, round: &str) -> Result<Excerpts> {
        let filter = Filter::default();
        let queries = [
            (self.query(task, &filter), 1.0),
            (self.query(round, &filter), OF_THE_ROUND),
        ];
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
            // A paragraph that ends in a colon says nothing without what follows.
            blocks.retain(|block| block.text.len() <= MAX_BYTES && !block.text.ends_with(':'));
            let mut places = best_first(&blocks, &queries);
            // The first paragraph of the first page says what bounds such a kernel.
            places.sort_by_key(|place| (page, *place) != (0, 0));
            for (rank, place) in places.into_iter().enumerate() {
                excerpts.ranked.push(Excerpt {
                    page,
                    place,
                    // So the best of the next page comes before the third best of this one.
                    worth: NEXT_PAGE.powi(page as i32) / (2 + rank) as f32,
                    heading: blocks[place].heading.into(),
                    columns: blocks[place].columns.into(),
                    text: blocks[place].text.into(),
                });
            }
        }
        excerpts.ranked.sort_by(|a, b| b.worth.total_cmp(&a.worth));
        excerpts.ranked.truncate(MAX_EXCERPTS);
        Ok(excerpts)
    }
}

/// The places of a page's blocks. Each query comes with its weight.
fn best_first(blocks: &[Block], queries: &[(Query, f32)]) -> Vec<usize> {
    let mut worths = Vec::new();
    for (place, block) in blocks.iter().enumerate() {
        let opens = place == 0 || blocks[place - 1].heading != block.heading;
        worths.push(EARLY / (1.0 + 0.1 * place as f32) + OPENING * f32::from(opens));
    }
    let headings = Vec::from_iter(blocks.iter().map(|block| block.heading));
    let texts = Vec::from_iter(blocks.iter().map(|block| block.text));
    for (query, weight) in queries {
        for matches in [query.worths(&headings), query.worths(&texts)] {
            let best = matches.iter().copied().fold(f32::MIN_POSITIVE, f32::max);
            for (worth, own) in worths.iter_mut().zip(matches) {
                *worth += weight * own / best;
            }
        }
    }
    let mut places = Vec::from_iter(0..blocks.len());
    places.sort_by(|a, b| worths[*b].total_cmp(&worths[*a]));
    places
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
        let mut heading = "";
        let mut columns = "";
        for excerpt in excerpts {
            let begins_a_section = excerpt.heading != heading;
            if begins_a_section {
                lines.push(format!("### {}", excerpt.heading));
            }
            if !excerpt.columns.is_empty() && (begins_a_section || excerpt.columns != columns) {
                lines.push(excerpt.columns.clone());
            }
            lines.push(excerpt.text.clone());
            heading = &excerpt.heading;
            columns = &excerpt.columns;
        }
        lines.join("\n")
    }
}
