//! Keys: the names by which sources are cited, and by which a run knows what it has read.

use std::fmt::{Display, Formatter};

/// This many digits of a commit's id are kept.
const COMMIT_DIGITS: usize = 12;
pub const GITHUB: &str = "https://github.com";

/// The first field of the first three is a repository, as `owner/name`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Key {
    /// `owner/name#12`
    Pull(String, u32),
    /// `owner/name@0123456789ab`
    Commit(String, String),
    /// `owner/name:path`
    File(String, String),
    /// A page's path in its pack, or anything else.
    Page(String),
}

impl Key {
    /// Also accepts a GitHub address.
    pub fn parse(text: &str) -> Self {
        let text = text.trim();
        let in_repository = || {
            let (repository, rest) = text.split_at(text.find(['#', '@', ':'])?);
            let repository = is_repository(repository).then(|| repository.to_owned())?;
            match rest.split_at(1) {
                ("#", number) => Some(Self::Pull(repository, number.parse().ok()?)),
                ("@", commit) => Some(Self::Commit(repository, short_commit(commit)?)),
                (_, path) => is_plain_path(path).then(|| Self::File(repository, path.into())),
            }
        };
        let of_address = Self::of_address(text).map(|(key, _)| key);
        of_address
            .or_else(in_repository)
            .unwrap_or_else(|| Self::Page(text.into()))
    }

    /// Also returns the commit at which a file or a folder is cited.
    pub fn of_address(address: &str) -> Option<(Self, Option<String>)> {
        let path = address
            .strip_prefix(GITHUB)?
            .strip_prefix('/')?
            .split(['#', '?'])
            .next()?;
        let parts = Vec::from_iter(path.trim_end_matches('/').splitn(5, '/'));
        let repository =
            Some(parts.get(..2)?.join("/")).filter(|repository| is_repository(repository))?;
        match parts[2..] {
            ["pull", number, ..] => Some((Self::Pull(repository, number.parse().ok()?), None)),
            ["commit", commit] => Some((Self::Commit(repository, short_commit(commit)?), None)),
            ["blob" | "tree", commit, path] if is_plain_path(path) => {
                Some((Self::File(repository, path.into()), short_commit(commit)))
            }
            _ => None,
        }
    }

    /// Every key of a repository's that `text` mentions.
    pub fn all_in(text: &str) -> impl Iterator<Item = Self> {
        let words =
            text.split(|letter: char| letter.is_whitespace() || "()[]<>`'\",;".contains(letter));
        words
            .filter(|word| word.contains('/'))
            .map(|word| Self::parse(word.trim_end_matches(['.', ':'])))
    }

    pub fn repository(&self) -> Option<&str> {
        match self {
            Self::Pull(repository, _) | Self::Commit(repository, _) | Self::File(repository, _) => {
                Some(repository)
            }
            Self::Page(_) => None,
        }
    }

    /// Where a person can look at it.
    pub fn address(&self, commit: Option<&str>) -> Option<String> {
        if self
            .repository()
            .is_some_and(|name| name.starts_with("local/"))
        {
            return None;
        }
        match self {
            Self::Pull(repository, number) => Some(format!("{GITHUB}/{repository}/pull/{number}")),
            Self::Commit(repository, commit) => {
                Some(format!("{GITHUB}/{repository}/commit/{commit}"))
            }
            Self::File(repository, path) => Some(format!(
                "{GITHUB}/{repository}/blob/{}/{path}",
                commit.unwrap_or("HEAD")
            )),
            Self::Page(page) => page.contains("://").then(|| page.clone()),
        }
    }
}

impl Display for Key {
    fn fmt(&self, f: &mut Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Pull(repository, number) => write!(f, "{repository}#{number}"),
            Self::Commit(repository, commit) => write!(f, "{repository}@{commit}"),
            Self::File(repository, path) => write!(f, "{repository}:{path}"),
            Self::Page(page) => f.write_str(page),
        }
    }
}

/// Such a name is safe in a path and in an address.
pub fn is_repository(name: &str) -> bool {
    let is_part = |part: &str| {
        !part.is_empty()
            && !part.starts_with(['.', '-'])
            && part
                .chars()
                .all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter))
    };
    name.split_once('/')
        .is_some_and(|(owner, name)| is_part(owner) && is_part(name) && !name.ends_with(".md"))
}

pub fn is_plain_path(path: &str) -> bool {
    path.split('/').all(|part| !["", ".", ".."].contains(&part))
}

pub fn short_commit(id: &str) -> Option<String> {
    let is_id = (7..=64).contains(&id.len()) && id.chars().all(|digit| digit.is_ascii_hexdigit());
    is_id.then(|| format!("{id:.COMMIT_DIGITS$}").to_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_and_addresses_name_the_same_sources() {
        for key in ["a/b#12", "a/b.c@0123456789ab", "a/b:src/k.cu"].map(Key::parse) {
            assert!(key.repository().is_some());
            assert_eq!(Key::parse(&key.address(Some("0123456789ab")).unwrap()), key);
        }
        for page in [
            "manuals/sm90.md#2",
            "a/b:../secret",
            "../b#1",
            "a/b#x",
            "https://example.org/a",
        ] {
            assert_eq!(Key::parse(page), Key::Page(page.into()));
        }
        assert_eq!(
            Vec::from_iter(Key::all_in("As in (a/b#3), or `a/b:k.cu`.")),
            ["a/b#3", "a/b:k.cu"].map(Key::parse)
        );
    }
}
