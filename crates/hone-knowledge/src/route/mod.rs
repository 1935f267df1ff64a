//! Choosing the few pages to read first: those of the task's operators, one framework, its source
//! guide, and its PR page if it has one.

mod excerpts;
mod operators;
mod subject;
#[cfg(test)]
mod tests;

use hone_core::{Result, text};
use serde::Serialize;

pub use self::excerpts::Excerpts;
pub use self::subject::{Evidence, Subject, defining_code};
use crate::catalog::Framework;
use crate::vocabulary::TermSet;
use crate::{Filter, Kind, Library, words};

/// The most topics whose pages are named.
const MAX_TOPICS: usize = 4;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Route {
    /// That of the operator which takes the most time.
    pub topic: Option<String>,
    pub framework: Option<String>,
    pub repository: Option<String>,
    pub topic_page: Option<String>,
    /// The pages of its other operators, and of techniques that suit it.
    pub other_topic_pages: Vec<String>,
    pub framework_page: Option<String>,
    pub source_guide: Option<String>,
    pub pr_page: Option<String>,
}

impl Route {
    /// In the order of reading.
    pub fn pages(&self) -> impl Iterator<Item = &String> {
        let of_framework = [&self.framework_page, &self.source_guide, &self.pr_page];
        self.topic_pages().chain(of_framework.into_iter().flatten())
    }

    fn topic_pages(&self) -> impl Iterator<Item = &String> {
        self.topic_page.iter().chain(&self.other_topic_pages)
    }

    /// Lets through what is on its topic.
    pub fn filter(&self, kinds: &[Kind]) -> Filter {
        Filter {
            topics: Vec::from_iter(self.topic.clone()),
            kinds: kinds.into(),
            ..Filter::default()
        }
    }
}

impl Library {
    /// The pages are about GPUs, so a task for the CPU has a topic and a repository but no pages.
    pub fn route(&self, subject: &Subject) -> Result<Route> {
        let listed = |id: &String| self.catalog.topics.iter().find(|topic| topic.id == *id);
        let topics = Vec::from_iter(subject.topics.iter().filter_map(listed).take(MAX_TOPICS));
        let framework = self
            .framework(subject)
            .or_else(|| self.catalog.framework(topics.first()?.applies_to.first()?));
        let mut route = Route {
            topic: subject.topics.first().cloned(),
            framework: framework.map(|framework| framework.id.clone()),
            repository: framework.map(|framework| framework.repo.clone()),
            ..Route::default()
        };
        if subject.is_for_cpu {
            return Ok(route);
        }
        let mut pages = topics.iter().map(|topic| topic.page.clone());
        route.topic_page = pages.next();
        route.other_topic_pages = pages.collect();
        if let Some(framework) = framework {
            route.framework_page = Some(framework.page.clone());
            route.source_guide.clone_from(&framework.deep_reference);
            route.pr_page.clone_from(&framework.pr_reference);
        }
        // A KernelWiki has no routes, so its best pages on the topic are used.
        if self.catalog.topics.is_empty() && route.topic.is_some() {
            let best = |kind| {
                let best = self.rank(&subject.words(), &route.filter(&[kind]), 1, &|_| true);
                best.map(|mut pages| pages.pop().map(|page| page.key))
            };
            (route.topic_page, route.source_guide) = (best(Kind::Page)?, best(Kind::Blog)?);
        }
        Ok(route)
    }

    /// The id of the framework that a user means.
    pub fn framework_meant_by(&self, word: &str) -> Result<String> {
        let all = &self.catalog.frameworks;
        let by_repository = || {
            all.iter()
                .find(|framework| Some(&*framework.repo) == self.catalog.repository_meant_by(word))
        };
        let found = self
            .catalog
            .framework(word)
            .or_else(by_repository)
            .map(|framework| framework.id.clone());
        found.ok_or_else(|| {
            text::unknown("framework", word, all.iter().map(|framework| &framework.id))
        })
    }

    fn framework(&self, subject: &Subject) -> Option<&Framework> {
        let given = subject
            .framework
            .as_ref()
            .and_then(|word| self.catalog.framework(&self.framework_meant_by(word).ok()?));
        let term_set = TermSet::in_text(&subject.said);
        // Flash attention is an algorithm too, so another framework that is named beside it comes
        // first.
        let named = self
            .catalog
            .frameworks
            .iter()
            .filter(|framework| term_set.has(&words::Phrase::new(&framework.id).key_terms));
        given.or_else(|| named.min_by_key(|framework| framework.id == "flash-attention"))
    }
}
