//! Choosing the few pages to read first: one topic, one framework, its source guide, and its PR
//! page if it has one.

use hone_core::{Result, Stack, Task, text};
use serde::Serialize;

use crate::catalog::{BUILT_IN, Framework};
use crate::vocabulary::{ARCHITECTURE, DTYPE, TOPIC, TermSet};
use crate::{Filter, Kind, Library, words};

/// What a kernel is, as far as it bears on what to read.
#[derive(Clone, Debug, Default)]
pub struct Subject {
    /// Its name, what is said of it, and its code: the most informative first.
    pub texts: Vec<String>,
    /// A framework's id, or an address of its repository.
    pub framework: Option<String>,
    pub topic: Option<String>,
    pub device: String,
}

impl Subject {
    /// `code` is as much of the task's own code as may be shown.
    pub fn of(task: &Task, stack: Option<Stack>, code: &str) -> Self {
        let origin = task
            .origin
            .as_ref()
            .and_then(|origin| crate::sync::name_in_address(origin.repository.as_ref()?));
        let origin = origin.filter(|name| BUILT_IN.repository(name).is_some());
        let stack = stack
            .map(|stack| stack.to_string())
            .filter(|stack| BUILT_IN.framework(stack).is_some());
        let texts = [
            &task.name,
            &task.description,
            code,
            &text::join(&task.params, "\n"),
        ]
        .map(str::to_owned);
        Self {
            texts: texts.into(),
            framework: stack.or(origin),
            ..Self::default()
        }
    }

    /// A few words for a search: its name, and the labels that it is to be run under.
    pub fn words(&self) -> String {
        let last = self.texts.last().map_or("", String::as_str);
        let term_set = TermSet::in_text(&format!("{}\n{last}", self.device));
        let said = self
            .texts
            .iter()
            .take(2)
            .map(|text| text::clip(text, 300).into_owned());
        text::join(
            said.chain(ARCHITECTURE.found(&term_set))
                .chain(DTYPE.found(&term_set)),
            "\n",
        )
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Route {
    pub topic: Option<String>,
    pub framework: Option<String>,
    pub repository: Option<String>,
    pub topic_page: Option<String>,
    pub framework_page: Option<String>,
    pub source_guide: Option<String>,
    pub pr_page: Option<String>,
}

impl Route {
    /// In the order of reading.
    pub fn pages(&self) -> impl Iterator<Item = &String> {
        [
            &self.topic_page,
            &self.framework_page,
            &self.source_guide,
            &self.pr_page,
        ]
        .into_iter()
        .flatten()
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
    pub fn route(&self, subject: &Subject) -> Result<Route> {
        let best = |kinds: &[Kind]| {
            let filter = Filter {
                kinds: kinds.into(),
                ..Filter::default()
            };
            Ok::<_, hone_core::Error>(self.rank(&subject.words(), &filter, 1, &|_| true)?.pop())
        };
        let named = subject
            .texts
            .iter()
            .find_map(|text| TOPIC.found(&TermSet::in_text(text)).into_iter().next());
        let topic = match subject.topic.clone().or(named) {
            Some(topic) => Some(topic),
            None => best(&[Kind::Topic])?.and_then(|mut page| page.topics.pop()),
        };
        if self.catalog.topics.is_empty() {
            // A KernelWiki has no routes, so its best pages are used.
            let topic_page = best(&[Kind::Page])?.map(|entry| entry.key);
            let source_guide = best(&[Kind::Blog])?.map(|entry| entry.key);
            return Ok(Route {
                topic,
                topic_page,
                source_guide,
                ..Route::default()
            });
        }
        // A kernel of no known topic is treated as an elementwise pass over memory.
        let listed = |id: &str| self.catalog.topics.iter().find(|topic| topic.id == id);
        let page = topic
            .as_deref()
            .and_then(listed)
            .or_else(|| listed("activation-fusion"));
        let framework = self
            .framework(subject)
            .or_else(|| self.catalog.framework(page?.applies_to.first()?));
        Ok(Route {
            topic,
            framework: framework.map(|framework| framework.id.clone()),
            repository: framework.map(|framework| framework.repo.clone()),
            topic_page: page.map(|topic| topic.page.clone()),
            framework_page: framework.map(|framework| framework.page.clone()),
            source_guide: framework.and_then(|framework| framework.deep_reference.clone()),
            pr_page: framework.and_then(|framework| framework.pr_reference.clone()),
        })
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
        let term_set = TermSet::in_text(&text::join(subject.texts.iter().take(2), "\n"));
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
