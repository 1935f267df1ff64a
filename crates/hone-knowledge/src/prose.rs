//! What research reads of the pack's own text, which needs no network: write-ups of changes, and
//! pages.

use hone_core::{Result, Stack};

use crate::pack::page;
use crate::reading::{Focus, Search};
use crate::{Entry, Filter, Kind, Library, relevance};

/// One write-up in this many is chosen for the bottleneck alone, whatever its topic.
const ONE_OFF_TOPIC_IN: usize = 4;
const MAX_NOTES: usize = 2;
const MAX_SECTIONS: usize = 3;
const MAX_BLOGS: usize = 1;
/// More than any pack has.
const MAX_MANUALS: usize = 100;

impl Library {
    /// Up to `limit` write-ups that suit the device: those on the task's topic, and for a GPU a few
    /// others on its bottleneck.
    pub fn write_ups(&self, search: &Search, limit: usize) -> Result<Vec<Entry>> {
        let Search { route, focus, .. } = search;
        let admits = |entry: &Entry| suits_device(entry, focus) && (search.admits)(entry);
        let on_topic = route.filter(&[Kind::Entry]);
        let mut others = Vec::new();
        if focus.capability.is_some() && !focus.bottleneck.is_empty() {
            let is_off_topic = |entry: &Entry| {
                let mut topics = entry.topics.iter();
                !topics.any(|topic| on_topic.topics.contains(topic)) && admits(entry)
            };
            let share = limit / ONE_OFF_TOPIC_IN;
            others = self.rank(
                &focus.bottleneck,
                &of_kind(Kind::Entry),
                share,
                &is_off_topic,
            )?;
        }
        if on_topic.topics.is_empty() {
            return Ok(others);
        }
        let mut chosen = self.rank(&focus.words(), &on_topic, limit - others.len(), &admits)?;
        chosen.extend(others);
        Ok(chosen)
    }

    /// The manual's section on the bottleneck, the task's topic pages, the user's notes, and for a
    /// GPU the best sections of the manuals for its language and device, and a blog on its topic.
    pub fn pages_to_read(&self, search: &Search) -> Result<Vec<Entry>> {
        let Search {
            route,
            focus,
            admits,
        } = search;
        let mut pages = Vec::new();
        if let Some(key) = &focus.diagnosis_page {
            // Another pack's manual of that name may lack the section.
            pages.extend(self.part(key).ok());
        }
        for key in route.pages() {
            pages.extend(self.find(key)?.filter(|page| page.kind == Kind::Topic));
        }
        pages.retain(|page| admits(page));
        let words = focus.words();
        pages.extend(self.rank(&words, &of_kind(Kind::Note), MAX_NOTES, admits)?);
        if focus.capability.is_none() {
            return Ok(pages);
        }
        pages.extend(self.manual_sections(search)?);
        let blogs = route.filter(&[Kind::Blog]);
        if !blogs.topics.is_empty() {
            pages.extend(self.rank(&words, &blogs, MAX_BLOGS, admits)?);
        }
        Ok(pages)
    }

    /// As [`Self::get`], but a section keeps its anchor in its key and its heading in its title. So
    /// reading one section does not count as reading its page.
    pub fn part(&self, key: &str) -> Result<Entry> {
        let entry = self.get(key)?;
        let is_section = entry.parsed_key().repository().is_none() && key.contains('#');
        match page::sections(&entry.text).get(1) {
            Some((heading, text)) if is_section && entry.text == *text => {
                Ok(section_of(&entry, heading, text))
            }
            _ => Ok(entry),
        }
    }

    fn manual_sections(&self, search: &Search) -> Result<Vec<Entry>> {
        let Search { focus, admits, .. } = search;
        let suits = |manual: &Entry| suits_kernel(page::stem(&manual.key), focus) && admits(manual);
        let mut sections = Vec::new();
        for listed in self.rank("", &of_kind(Kind::Manual), MAX_MANUALS, &suits)? {
            let manual = self.get(&listed.key)?;
            for (heading, text) in page::sections(&manual.text) {
                if !matches!(heading, "" | "Sources") {
                    sections.push(section_of(&manual, heading, text));
                }
            }
        }
        let texts = Vec::from_iter(sections.iter().map(|section| section.text.clone()));
        let scores = relevance::scores(&texts, &[(&focus.words(), 1.0)]);
        // The bar is set before what has been read is taken out, so it does not fall as a run goes.
        let least = 0.5 * scores.iter().copied().fold(0.0, f32::max);
        let mut ranked = Vec::from_iter(scores.into_iter().zip(sections));
        ranked.retain(|(score, section)| *score > least && admits(section));
        ranked.sort_by(|(a, _), (b, _)| b.total_cmp(a));
        ranked.truncate(MAX_SECTIONS);
        Ok(ranked.into_iter().map(|(_, section)| section).collect())
    }
}

fn of_kind(kind: Kind) -> Filter {
    Filter {
        kinds: vec![kind],
        ..Filter::default()
    }
}

fn section_of(page: &Entry, heading: &str, text: &str) -> Entry {
    Entry {
        key: format!("{}#{}", page.key, page::anchor(heading)),
        title: format!("{}: {heading}", page.title),
        text: text.into(),
        ..page.clone()
    }
}

/// The compute capability in a label such as `sm90`.
fn capability_in(label: &str) -> Option<u32> {
    label.strip_prefix("sm")?.parse().ok()
}

/// A change that is only for newer GPUs than the task's has nothing that could be tried.
fn suits_device(entry: &Entry, focus: &Focus) -> bool {
    let labels = entry.architectures.iter();
    labels.filter_map(|label| capability_in(label)).min() <= focus.capability
}

/// Whether the manual of this name is for the kernel's language and GPU.
fn suits_kernel(manual: &str, focus: &Focus) -> bool {
    let stacks: &[Stack] = match manual {
        // The diagnosis picks the section of the one, and a failure that of the other.
        "profiling" | "errors" => &[],
        "cuda-cpp" => &[Stack::Cuda, Stack::Ptx, Stack::Thunderkittens],
        "cutlass" => &[Stack::Cutlass],
        "cute-dsl" => &[Stack::CuteDsl],
        "triton" => &[Stack::Triton, Stack::Torch],
        "rust" => &[Stack::Build],
        _ => {
            let generation = |capability: u32| capability / 10;
            let own = focus.capability.map(generation);
            return capability_in(manual).is_none_or(|its| Some(generation(its)) == own);
        }
    };
    focus.stack.is_some_and(|stack| stacks.contains(&stack))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{KnowledgePaths, Route};

    fn focus(stack: Stack, capability: Option<u32>) -> Focus {
        Focus {
            task: "rms norm".into(),
            bottleneck: "narrow loads: load 16 bytes at a time, as vectors".into(),
            diagnosis_page: Some("references/manuals/profiling.md#narrow-loads".into()),
            stack: Some(stack),
            capability,
        }
    }

    /// The write-ups and the pages, of the built-in pack.
    fn chosen(topic: Option<&str>, focus: &Focus) -> (Vec<Entry>, Vec<String>) {
        let library = Library::open(&KnowledgePaths::default(), None).unwrap();
        let route = Route {
            topic: topic.map(str::to_owned),
            ..Route::default()
        };
        let search = Search {
            route: &route,
            focus,
            admits: &|entry| entry.kind != Kind::Note,
        };
        let pages = library.pages_to_read(&search).unwrap().into_iter();
        let keys = pages.map(|page| page.key).collect();
        (library.write_ups(&search, 12).unwrap(), keys)
    }

    #[test]
    fn the_manuals_are_those_of_the_kernels_language_and_gpu() {
        for (stack, manual) in [(Stack::Cuda, "cuda-cpp"), (Stack::Triton, "triton")] {
            let focus = focus(stack, Some(80));
            let (_, pages) = chosen(None, &focus);
            assert_eq!(pages.first(), focus.diagnosis_page.as_ref());
            let vectors = format!("references/manuals/{manual}.md#vector-loads");
            assert!(
                pages.iter().any(|key| key.starts_with(&vectors)),
                "{pages:?}"
            );
            for other in ["rust", "cutlass", "sm90", "sm100", "errors"] {
                assert!(pages.iter().all(|key| !key.contains(other)), "{pages:?}");
            }
        }
    }

    #[test]
    fn write_ups_are_mostly_on_the_topic_and_none_needs_a_newer_gpu() {
        let (write_ups, _) = chosen(Some("matmul-gemm"), &focus(Stack::Cuda, Some(90)));
        let is_on_topic = |entry: &&Entry| entry.topics.contains(&"matmul-gemm".into());
        assert_eq!(write_ups.len(), 12);
        assert_eq!(write_ups.iter().filter(is_on_topic).count(), 9);
        assert!(
            write_ups
                .iter()
                .all(|entry| entry.architectures != ["sm100"])
        );
    }

    #[test]
    fn a_cpu_task_of_no_topic_gets_only_the_section_on_its_bottleneck() {
        let focus = focus(Stack::C, None);
        let (write_ups, pages) = chosen(None, &focus);
        assert_eq!(write_ups, []);
        assert_eq!(pages, Vec::from_iter(focus.diagnosis_page));
    }
}
