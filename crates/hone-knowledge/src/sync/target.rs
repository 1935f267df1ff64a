//! From what a user names to repositories, and cloning those that are elsewhere.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use hone_core::{Error, Result, text};

use super::Store;
use crate::catalog::BUILT_IN;
use crate::http;
use crate::key::{GITHUB, is_repository};
use crate::mine::git::{self, Checkout};

/// A repository to sync, and where it comes from.
#[derive(Clone, Debug)]
pub struct SyncTarget {
    pub repository: String,
    place: Place,
}

#[derive(Clone, Debug)]
enum Place {
    /// The user's own clone, which is only read.
    Clone(PathBuf),
    Address(String),
    GitHub,
}

/// `owner/name`, from the end of any kind of address.
pub fn name_in_address(address: &str) -> Option<String> {
    let mut parts = address
        .trim_end_matches('/')
        .trim_end_matches(".git")
        .rsplit(['/', ':']);
    let name = parts.next()?;
    let owner = parts.next()?;
    Some(spelt_as_listed(&format!("{owner}/{name}"))).filter(|name| is_repository(name))
}

fn holds_credentials(address: &str) -> bool {
    let Some((scheme, rest)) = address.split_once("://") else {
        return false;
    };
    let authority = rest.split('/').next().unwrap_or_default();
    scheme.starts_with("http") && authority.contains('@')
}

fn spelt_as_listed(name: &str) -> String {
    BUILT_IN
        .repository(name)
        .map_or(name, |listed| &listed.repo)
        .into()
}

impl SyncTarget {
    /// With no names, the catalog's and those that were synced before.
    pub fn all(names: &[String]) -> Result<Vec<Self>> {
        let store = Store::users();
        let mut all = Vec::new();
        if names.is_empty() {
            let listed = BUILT_IN
                .repositories
                .iter()
                .map(|listed| listed.repo.clone());
            let synced = store.headers().into_iter().map(|header| header.repository);
            all.extend(listed.chain(synced).map(|name| Self::again(&store, name)));
        }
        for name in names {
            all.extend(Self::named(&store, name)?);
        }
        let mut seen = std::collections::HashSet::new();
        all.retain(|target| seen.insert(target.repository.to_lowercase()));
        Ok(all)
    }

    /// A repository from where it was last synced, or else from GitHub.
    fn again(store: &Store, repository: String) -> Self {
        let place = store.header(&repository).map(|known| {
            known
                .address
                .map_or(Place::Clone(known.git_dir), Place::Address)
        });
        Self {
            repository,
            place: place.unwrap_or(Place::GitHub),
        }
    }

    /// `OWNER/NAME=PLACE` gives a place the name that its keys are to have.
    fn named(store: &Store, word: &str) -> Result<Vec<Self>> {
        let renamed = word
            .split_once('=')
            .filter(|(name, _)| is_repository(name) && !Path::new(word).exists());
        let (given, word) = renamed.map_or((None, word), |(name, place)| {
            (Some(spelt_as_listed(name)), place)
        });
        let unknown = || {
            Error::input(format!("`{word}` is no repository")).hint(
                "give a name in the catalog such as flashinfer, OWNER/NAME, an address, a clone, \
                 or a folder of clones",
            )
        };
        let is_address = word.contains("://") || (word.starts_with("git@") && word.contains(':'));
        if is_address {
            if holds_credentials(word) {
                let message = "the address holds a name or a password, which would be stored";
                return Err(Error::input(message).hint("leave that to git's credential helper"));
            }
            let repository = given.or_else(|| name_in_address(word));
            return Ok(vec![Self {
                repository: repository.ok_or_else(unknown)?,
                place: Place::Address(word.into()),
            }]);
        }
        let mut found = Self::under(Path::new(word), 2);
        if found.is_empty() {
            let name = match BUILT_IN.repository_meant_by(word) {
                Some(listed) => listed,
                None if is_repository(word) && !Path::new(word).exists() => word,
                None => return Err(unknown()),
            };
            found.push(Self::again(store, name.into()));
        }
        if let Some(name) = given {
            for target in &mut found {
                target.repository.clone_from(&name);
            }
        }
        Ok(found)
    }

    /// The clone at `folder`, or else those up to `depth` folders below it.
    pub fn under(folder: &Path, depth: usize) -> Vec<Self> {
        if let Ok(clone) = git2::Repository::open(folder)
            && let Ok(path) = folder.canonicalize()
        {
            return vec![Self {
                repository: name_of(&clone, &path),
                place: Place::Clone(path),
            }];
        }
        let inner = std::fs::read_dir(folder)
            .into_iter()
            .flatten()
            .flatten()
            .map(|inner| inner.path());
        let mut inner = Vec::from_iter(inner.filter(|inner| depth > 0 && inner.is_dir()));
        inner.sort();
        inner
            .iter()
            .flat_map(|inner| Self::under(inner, depth - 1))
            .collect()
    }

    pub(crate) fn local(&self) -> Option<Checkout> {
        if let Place::Clone(path) = &self.place {
            Some(Checkout(path.clone()))
        } else {
            None
        }
    }

    /// The clone, brought up to date if it is ours, with the address that it is from. git itself
    /// does that, so that the user's credentials, proxies and ssh settings hold.
    pub(super) fn obtain(
        &self,
        store: &Store,
        needs_history: bool,
        shows_progress: bool,
    ) -> Result<(Checkout, Option<String>)> {
        let address = match &self.place {
            Place::Clone(path) => return Ok((Checkout(path.clone()), None)),
            Place::Address(address) if address.starts_with("file://") => address.clone(),
            Place::Address(address) => {
                // This fails if HONE_OFFLINE is set.
                http::server("GITHUB_SERVER_URL", GITHUB)?;
                address.clone()
            }
            Place::GitHub => format!(
                "{}{}",
                http::server("GITHUB_SERVER_URL", GITHUB)?,
                self.repository
            ),
        };
        let clone = Checkout(store.place_for_clone(&self.repository));
        // Making it empty first leaves nothing to clear away if the fetch is cut off.
        let made = git2::Repository::init_bare(&clone.0)
            .and_then(|made| made.set_head("refs/heads/upstream"));
        made.map_err(|error| {
            Error::machine(error.message()).hint("HONE_KNOWLEDGE names another folder")
        })?;
        let mut git = Command::new("git");
        git.arg("--git-dir")
            .arg(&clone.0)
            .args(["fetch", "--no-tags"])
            .args((!needs_history).then_some("--depth=1"));
        git.args(["--", &address, "+HEAD:refs/heads/upstream"])
            .env("GIT_TERMINAL_PROMPT", "0");
        let fetched = git
            .stdin(Stdio::null())
            .stderr(if shows_progress {
                Stdio::inherit()
            } else {
                Stdio::piped()
            })
            .output();
        let fetched = fetched.map_err(|error| {
            Error::machine(format!("cannot run git: {error}"))
                .hint("install it, or name a local clone")
        })?;
        if !fetched.status.success() {
            let said = text::gist(&String::from_utf8_lossy(&fetched.stderr), 300);
            return Err(Error::machine(
                format!("git could not fetch {address}. {said}").trim_end(),
            )
            .hint("check the address and the network, or name a local clone"));
        }
        Ok((clone, Some(address)))
    }
}

/// Names a clone by a remote that the catalog lists; or by a commit that the catalog pins, which
/// recognises a fork or a mirror; or by any other remote; or else by its folder.
fn name_of(clone: &git2::Repository, path: &Path) -> String {
    let remotes = ["upstream", "origin"]
        .into_iter()
        .filter_map(|name| clone.find_remote(name).ok());
    let addresses = remotes.map(|remote| String::from_utf8_lossy(remote.url_bytes()).into_owned());
    let remote = addresses
        .filter(|address| address.contains(':') && !address.starts_with("file:"))
        .find_map(|address| name_in_address(&address));
    let pinned = BUILT_IN.repositories.iter().find(|listed| {
        listed
            .commit
            .as_ref()
            .is_some_and(|commit| git::commit(clone, commit).is_some())
    });
    let folder = path
        .iter()
        .rev()
        .map(|name| name.to_string_lossy())
        .find(|name| name != ".git")
        .unwrap_or_default();
    let folder = folder.trim_end_matches(".git").replace(
        |letter: char| !letter.is_ascii_alphanumeric() && !"_-".contains(letter),
        "_",
    );
    let by_folder = || {
        if let Some(listed) = BUILT_IN.repository_meant_by(&folder) {
            return listed.to_owned();
        }
        // A repository's name may not begin with a hyphen.
        match folder.strip_prefix('-') {
            Some(rest) => format!("local/_{rest}"),
            None => format!("local/{folder}"),
        }
    };
    let listed_remote = remote
        .clone()
        .filter(|name| BUILT_IN.repository(name).is_some());
    listed_remote
        .or_else(|| pinned.map(|listed| listed.repo.clone()))
        .or(remote)
        .unwrap_or_else(by_folder)
}
