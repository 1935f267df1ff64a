//! A Markdown page: its front matter, title, sections, links and code.

use serde_json::Value;

use crate::key::Key;
use crate::{Entry, Kind};

pub struct Page {
    /// In its pack.
    pub path: String,
    front: Value,
    /// Why its front matter could not be read.
    pub fault: Option<String>,
    pub title: String,
    /// Without the title.
    pub body: String,
}

pub struct Link<'a> {
    pub label: &'a str,
    pub target: &'a str,
    /// The whole of it, as it is written.
    pub written: &'a str,
    pub line: &'a str,
}

impl Page {
    pub fn parse(path: &str, text: &str) -> Self {
        let mut front = Value::Null;
        let mut fault = None;
        let mut body = text;
        if let Some((yaml, rest)) = split_front_matter(text) {
            match serde_saphyr::from_str::<Value>(yaml) {
                Ok(fields) if fields.is_object() => {
                    front = fields;
                    body = rest;
                }
                Ok(_) => {}
                Err(error) => fault = Some(hone_core::text::gist(&error.to_string(), 200)),
            }
        }
        let body = body.trim_start();
        let (first, rest) = body.split_once('\n').unwrap_or((body, ""));
        let (heading, body) = match first.strip_prefix("# ") {
            Some(heading) => (Some(heading), rest),
            None => (prose(body).find_map(|line| line.strip_prefix("# ")), body),
        };
        let title = front["title"]
            .as_str()
            .or(heading)
            .unwrap_or(stem(path))
            .trim()
            .to_owned();
        Self {
            path: path.into(),
            front,
            fault,
            title,
            body: body.trim().into(),
        }
    }

    /// A field of the front matter, which may be one value or a list.
    pub fn list(&self, field: &str) -> Vec<String> {
        let items = self.front[field]
            .as_array()
            .map_or(std::slice::from_ref(&self.front[field]), Vec::as_slice);
        let spelt = |item: &Value| {
            item.as_str()
                .map(str::to_owned)
                .or_else(|| item.as_number().map(ToString::to_string))
        };
        items.iter().filter_map(spelt).collect()
    }

    pub fn field(&self, field: &str) -> Option<String> {
        self.list(field).into_iter().next()
    }

    pub fn links(&self) -> impl Iterator<Item = Link<'_>> {
        prose(&self.body).flat_map(links_in)
    }

    /// Where a relative link leads from here, as a path in the pack and perhaps an anchor.
    pub fn resolve(&self, target: &str) -> Option<String> {
        if target.contains(':') {
            return None;
        }
        if target.starts_with('#') {
            return Some(format!("{}{target}", self.path));
        }
        let mut parts = Vec::from_iter(self.path.split('/'));
        parts.pop();
        for part in target.split('/').filter(|part| *part != ".") {
            match (part, parts.last()) {
                ("..", Some(last)) if *last != ".." => _ = parts.pop(),
                _ => parts.push(part),
            }
        }
        Some(parts.join("/").trim_start_matches("../knowledge/").into())
    }

    /// Each fenced block's label and text.
    pub fn code(&self) -> Vec<(&str, &str)> {
        let from_first = self
            .body
            .strip_prefix("```")
            .or_else(|| Some(self.body.split_once("\n```")?.1));
        from_first
            .unwrap_or_default()
            .split("\n```")
            .step_by(2)
            .filter_map(|block| block.split_once('\n'))
            .collect()
    }

    /// The body with a key in place of each link's address, since keys are what a reader can ask
    /// for.
    fn with_keys(&self) -> String {
        let mut text = String::new();
        let mut done = 0;
        for Link {
            label,
            target,
            written,
            ..
        } in self.links()
        {
            let start = written.as_ptr().addr() - self.body.as_ptr().addr();
            let key = self
                .resolve(target)
                .or_else(|| Some(Key::of_address(target)?.0.to_string()));
            if let Some(key) = key.filter(|_| start >= done) {
                text += &format!("{}{label} <{key}>", &self.body[done..start]);
                done = start + written.len();
            }
        }
        text + &self.body[done..]
    }

    pub fn entry(&self, kind: Kind) -> Entry {
        let tags = [
            "tags",
            "aliases",
            "symptoms",
            "techniques",
            "hardware_features",
            "kernel_types",
            "description",
        ];
        Entry {
            title: self.title.clone(),
            topics: self.list("topics"),
            architectures: self.list("architectures"),
            dtypes: self.list("dtypes"),
            tags: tags.iter().flat_map(|field| self.list(field)).collect(),
            date: self.field("date"),
            text: self.with_keys(),
            ..Entry::new(&Key::Page(self.path.trim_start_matches("../").into()), kind)
        }
    }
}

/// The YAML between two `---` lines at the start of `text`, and what follows it.
fn split_front_matter(text: &str) -> Option<(&str, &str)> {
    let (yaml, rest) = text.trim_start().strip_prefix("---")?.split_once("\n---")?;
    let rest_of_fence = yaml.lines().next()?;
    rest_of_fence.trim().is_empty().then_some((yaml, rest))
}

/// Each section's heading and text, the heading included. Together they are the whole.
pub fn sections(text: &str) -> Vec<(&str, &str)> {
    let mut starts = vec![(0, "")];
    for line in prose(text) {
        if let Some(heading) = line
            .strip_prefix("## ")
            .or_else(|| line.strip_prefix("### "))
        {
            starts.push((line.as_ptr().addr() - text.as_ptr().addr(), heading.trim()));
        }
    }
    let ends = starts
        .iter()
        .skip(1)
        .map(|(start, _)| *start)
        .chain([text.len()]);
    starts
        .iter()
        .zip(ends)
        .map(|((start, heading), end)| (*heading, &text[*start..end]))
        .collect()
}

/// A heading's anchor, as GitHub makes it.
pub fn anchor(heading: &str) -> String {
    let kept = heading
        .chars()
        .filter(|letter| letter.is_alphanumeric() || " -_".contains(*letter));
    String::from_iter(kept).to_lowercase().replace(' ', "-")
}

pub fn stem(path: &str) -> &str {
    let name = path.rsplit('/').next().unwrap_or(path);
    name.rsplit_once('.').map_or(name, |(stem, _)| stem)
}

/// The lines outside fenced blocks.
pub fn prose(text: &str) -> impl Iterator<Item = &str> {
    let mut is_fenced = false;
    text.lines().filter(move |line| {
        let is_fence = line.trim_start().starts_with("```");
        is_fenced ^= is_fence;
        !is_fenced && !is_fence
    })
}

pub fn links_in(line: &str) -> impl Iterator<Item = Link<'_>> {
    // Each link is searched for from the line's start, so the cost is quadratic.
    const MAX_IN_A_LINE: usize = 100;
    line.match_indices("](")
        .take(MAX_IN_A_LINE)
        .filter_map(move |(middle, _)| {
            let start = line[..middle].rfind('[')?;
            let end = middle + line[middle..].find(')')?;
            let is_code = line[..start].matches('`').count() % 2 == 1 && line[end..].contains('`');
            let link = Link {
                label: &line[start + 1..middle],
                target: &line[middle + 2..end],
                written: &line[start..=end],
                line,
            };
            (!is_code && !link.target.contains(' ')).then_some(link)
        })
}

/// The pieces of `text` between backticks.
pub fn spans(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}
