//! Where a baseline comes from: its repository, commit, path and licence.

use std::path::Path;

use git2::{Repository, Status};
use hone_core::task::Origin;
use hone_core::{licence, text};

/// `file` is absolute, and free of links. What cannot be found out is left out.
pub fn of(file: &Path) -> Origin {
    let repository = file
        .parent()
        .and_then(|folder| Repository::discover(folder).ok());
    // A package in a project's own virtual environment is not that project's code.
    let repository =
        repository.filter(|repository| !is_installed(file) || is_tracked(repository, file));
    let root = repository
        .as_ref()
        .and_then(|repository| repository.workdir()?.canonicalize().ok());
    let licence = licence(file, root.as_deref());
    let (Some(repository), Some(path)) = (
        repository,
        root.as_ref().and_then(|root| file.strip_prefix(root).ok()),
    ) else {
        return Origin {
            licence,
            ..Origin::default()
        };
    };
    let remote = repository.find_remote("origin").ok();
    Origin {
        repository: remote
            .map(|remote| without_credentials(&String::from_utf8_lossy(remote.url_bytes()))),
        commit: repository
            .head()
            .ok()
            .and_then(|head| head.target())
            .map(|commit| commit.to_string()),
        path: Some(path.display().to_string()),
        licence,
        modified: repository.status_file(path) != Ok(Status::CURRENT),
    }
}

fn is_installed(file: &Path) -> bool {
    file.iter()
        .any(|part| part == "site-packages" || part == "dist-packages")
}

fn is_tracked(repository: &Repository, file: &Path) -> bool {
    let root = repository
        .workdir()
        .and_then(|folder| folder.canonicalize().ok());
    let path = root.as_ref().and_then(|root| file.strip_prefix(root).ok());
    path.zip(repository.index().ok())
        .is_some_and(|(path, index)| index.get_path(path, 0).is_some())
}

fn without_credentials(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else {
        return url.to_owned();
    };
    let host_ends = rest.find('/').unwrap_or(rest.len());
    format!(
        "{scheme}://{}",
        &rest[rest[..host_ends].rfind('@').map_or(0, |at| at + 1)..]
    )
}

/// The file's own tag, or else that of the nearest licence file at or below `root`.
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
