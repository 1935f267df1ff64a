//! Where a baseline comes from: its repository, commit, path and licence.

use std::path::{Path, PathBuf};

use git2::{Repository, Status};
use hone_core::task::Origin;
use hone_core::{licence, text};

/// `file` must be absolute, and free of links. What cannot be found out is left out.
pub fn of(file: &Path) -> Origin {
    let Some(checkout) = Checkout::holding(file) else {
        return Origin {
            licence: licence(file, None),
            ..Origin::default()
        };
    };
    let Checkout {
        repository,
        root,
        path,
    } = &checkout;
    let remote = repository.find_remote("origin").ok();
    let commit = repository.head().ok().and_then(|head| head.target());
    Origin {
        repository: remote
            .map(|remote| without_credentials(&String::from_utf8_lossy(remote.url_bytes()))),
        commit: commit.map(|commit| commit.to_string()),
        path: Some(path.display().to_string()),
        licence: licence(file, Some(root)),
        modified: repository.status_file(path) != Ok(Status::CURRENT),
    }
}

/// The git work tree that a file belongs to.
struct Checkout {
    repository: Repository,
    root: PathBuf,
    /// The file's path from `root`.
    path: PathBuf,
}

impl Checkout {
    fn holding(file: &Path) -> Option<Self> {
        let repository = Repository::discover(file.parent()?).ok()?;
        let root = repository.workdir()?.canonicalize().ok()?;
        let path = file.strip_prefix(&root).ok()?.to_owned();
        // A package in a project's own virtual environment is not that project's code.
        let is_installed = file
            .iter()
            .any(|part| part == "site-packages" || part == "dist-packages");
        if is_installed && repository.index().ok()?.get_path(&path, 0).is_none() {
            return None;
        }
        Some(Self {
            repository,
            root,
            path,
        })
    }
}

fn without_credentials(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else {
        return url.to_owned();
    };
    let host_end = rest.find('/').unwrap_or(rest.len());
    let host_start = rest[..host_end].rfind('@').map_or(0, |at| at + 1);
    format!("{scheme}://{}", &rest[host_start..])
}

/// Returns the file's SPDX tag, or else the licence of the nearest licence file at or below `root`.
fn licence(file: &Path, root: Option<&Path>) -> Option<String> {
    let read = |path: &Path| text::decode(&std::fs::read(path).ok()?).ok();
    if let Some(tagged) = licence::tagged(&read(file)?) {
        return Some(tagged.into());
    }
    let top = root.or(file.parent())?;
    let mut folders = file
        .ancestors()
        .skip(1)
        .take_while(|folder| folder.starts_with(top));
    let found = folders.find_map(|folder| {
        let files = std::fs::read_dir(folder).ok()?.flatten();
        let named = files.filter(|file| licence::is_its_file(&file.file_name().to_string_lossy()));
        named
            .map(|file| file.path())
            .filter(|path| path.is_file())
            .min()
    })?;
    Some(match licence::recognised(&read(&found)?) {
        Some(name) => name.into(),
        None => format!("see {}", found.strip_prefix(top).ok()?.display()),
    })
}
