//! Whether a source's code may be copied, and what must go with it.

use hone_core::{licence, text};
use serde::{Deserialize, Serialize};

/// The licence of code that its owner marks as the team's own.
pub const OWN: &str = "own";
const CLOSED: &str = "LicenseRef-Proprietary";
const HEADER_LINES: usize = 60;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LicenceTerms {
    /// With none, it is unknown.
    pub licence: Option<String>,
    /// Its copyright lines.
    pub notice: Option<String>,
}

impl LicenceTerms {
    /// Whether the code may be copied. If not, only its ideas may be used.
    pub fn allow_copying(&self) -> bool {
        self.licence
            .as_deref()
            .is_some_and(|name| name == OWN || licence::is_permissive(name))
    }

    /// What a licence file says.
    pub(crate) fn of_licence_file(text: &str) -> Self {
        Self {
            licence: licence::recognised(text).map(str::to_owned),
            notice: notice(text),
        }
    }

    /// Narrows a repository's terms to some of its files, whose headers may state their own. The
    /// strictest holds, and files under a restricted path are closed.
    pub(crate) fn for_files<'a>(
        self,
        sources: impl Iterator<Item = &'a str>,
        is_restricted: bool,
    ) -> Self {
        let own = sources.map(|source| self.for_file(source));
        let strictest = own.min_by_key(Self::allow_copying).unwrap_or(self);
        if is_restricted && strictest.allow_copying() {
            Self {
                licence: Some(CLOSED.into()),
                ..strictest
            }
        } else {
            strictest
        }
    }

    fn for_file(&self, source: &str) -> Self {
        let header = text::join(source.lines().take(HEADER_LINES), "\n");
        let is_closed = ["strictly prohibited", "end user license agreement"]
            .iter()
            .any(|phrase| header.to_lowercase().contains(phrase));
        let stated = licence::tagged(&header).or(is_closed.then_some(CLOSED));
        Self {
            licence: stated.map(str::to_owned).or_else(|| self.licence.clone()),
            notice: notice(&header).or_else(|| self.notice.clone()),
        }
    }
}

impl std::fmt::Display for LicenceTerms {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let leave = if self.allow_copying() {
            "it may be copied, with its notice"
        } else {
            "take ideas only, and copy nothing"
        };
        write!(
            f,
            "licence {}: {leave}",
            self.licence.as_deref().unwrap_or("unknown")
        )
    }
}

fn notice(header: &str) -> Option<String> {
    let lines = header.lines().filter_map(|line| {
        Some(line[line.find("Copyright ")?..].trim_end_matches(['*', '/', ' ']))
    });
    // A licence's own text has a blank form of one.
    let dated = lines.filter(|line| line.contains(|letter: char| letter.is_ascii_digit()));
    let notice = text::join(dated.take(3).map(|line| text::clip(line, 200)), "\n");
    (!notice.is_empty()).then_some(notice)
}

/// A source without the comment that holds its licence.
pub fn after_header(source: &str) -> &str {
    let source = source.trim_start();
    let end = match source.get(..2) {
        Some("/*") => source.find("*/").map(|end| end + 2),
        Some("\"\"") => source
            .get(3..)
            .and_then(|rest| rest.find("\"\"\""))
            .map(|end| end + 6),
        _ => {
            let is_comment = |line: &&str| {
                ["//", "# ", "#\n"]
                    .iter()
                    .any(|mark| line.starts_with(mark))
            };
            let comments = source.split_inclusive('\n').take_while(is_comment);
            Some(comments.map(str::len).sum())
        }
    };
    let is_licence = |end: &usize| {
        ["Copyright", "SPDX-"]
            .iter()
            .any(|word| source[..*end].contains(word))
    };
    end.filter(is_licence)
        .map_or(source, |end| source[end..].trim_start())
}
