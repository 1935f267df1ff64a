//! Commits, tags and branches.

use std::path::Path;

use git2::build::TreeUpdateBuilder;
use git2::{
    FileMode, ObjectType, Oid, RepositoryInitOptions, Signature, Tree, TreeWalkMode, TreeWalkResult,
};
use hone_core::{Context, Files, Result, text};

pub const MAIN: &str = "refs/heads/main";
pub const NOTES: &str = "refs/heads/notes";
/// The plan's file in a run's folder.
pub const PLAN: &str = "PLAN.md";
/// The folder of Nsight Compute's reports in a run's folder.
pub const PROFILES: &str = ".profiles";
const EMAIL: &str = "hone@localhost";

pub struct Repository(git2::Repository);

impl Repository {
    pub fn create(path: &Path) -> Result<Self> {
        let mut options = RepositoryInitOptions::new();
        options.initial_head(MAIN).no_reinit(true);
        // The user's templates could bring hooks along.
        options.external_template(false);
        let git =
            git2::Repository::init_opts(path, &options).doing("creating the run's repository")?;
        let info = git.path().join("info");
        fs_err::create_dir_all(&info)?;
        fs_err::write(info.join("exclude"), format!("/{PLAN}\n/{PROFILES}\n"))?;
        Ok(Self(git))
    }

    pub fn open(path: &Path) -> Result<Self> {
        // The cache would keep every commit of a long run in memory, and few are read twice.
        git2::opts::enable_caching(false);
        let git = git2::Repository::open(path).doing("opening the run's repository")?;
        Ok(Self(git))
    }

    pub(super) fn git(&self) -> &git2::Repository {
        &self.0
    }

    /// Makes a commit that holds just these files. Nothing refers to it yet.
    pub fn commit(
        &self,
        files: &Files,
        parent: Option<&str>,
        author: &str,
        message: &str,
    ) -> Result<String> {
        let git = &self.0;
        let author = text::printable(author).replace(['<', '>', '\n'], "_");
        let message = format!("{}\n", text::printable(message));
        let write = || {
            let mut tree = TreeUpdateBuilder::new();
            for (path, text) in files {
                tree.upsert(path.as_str(), git.blob(text.as_bytes())?, FileMode::Blob);
            }
            let tree = git.find_tree(tree.create_updated(git, &self.empty_tree()?)?)?;
            let parent = match parent {
                Some(parent) => Some(git.find_commit(parent.parse()?)?),
                None => None,
            };
            let author = Signature::now(&author, EMAIL)?;
            let parents = Vec::from_iter(&parent);
            git.commit(None, &author, &author, &message, &tree, &parents)
        };
        Ok(write().doing("committing")?.to_string())
    }

    pub fn files(&self, commit: &str) -> Result<Files> {
        let read = || -> Result<Files, git2::Error> {
            let tree = self.0.find_commit(commit.parse()?)?.tree()?;
            let mut files = Files::new();
            for (path, blob) in blobs_in(&tree)? {
                let blob = self.0.find_blob(blob)?;
                files.insert(path, String::from_utf8_lossy(blob.content()).into_owned());
            }
            Ok(files)
        };
        read().doing("reading a commit")
    }

    /// The latest version of a file on the notes' branch.
    pub fn note(&self, path: &str) -> Option<Vec<u8>> {
        let object = self.0.revparse_single(&format!("{NOTES}:{path}")).ok()?;
        Some(object.peel_to_blob().ok()?.content().to_owned())
    }

    /// Commits one file on the notes' branch, unless it has that content there already.
    pub fn add_note(&self, path: &str, content: &[u8], message: &str) -> Result<()> {
        let git = &self.0;
        let write = || -> Result<(), git2::Error> {
            let notes = git.find_reference(NOTES);
            let parent = notes.and_then(|notes| notes.peel_to_commit()).ok();
            let before = match &parent {
                Some(parent) => parent.tree()?,
                None => self.empty_tree()?,
            };
            let after = TreeUpdateBuilder::new()
                .upsert(path, git.blob(content)?, FileMode::Blob)
                .create_updated(git, &before)?;
            if after != before.id() {
                let author = Signature::now("hone", EMAIL)?;
                let tree = git.find_tree(after)?;
                let parents = Vec::from_iter(&parent);
                git.commit(Some(NOTES), &author, &author, message, &tree, &parents)?;
            }
            Ok(())
        };
        write().doing("committing")
    }

    pub fn tag_attempt(&self, number: u32, commit: &str) -> Result<()> {
        self.set_reference(&attempt_tag(number), commit, "attempt")
            .doing("tagging an attempt")
    }

    /// Removes an attempt's tag, if there is one.
    pub fn untag_attempt(&self, number: u32) -> Result<()> {
        match self.0.find_reference(&attempt_tag(number)) {
            Ok(mut tag) => tag.delete().doing("removing a tag"),
            Err(_) => Ok(()),
        }
    }

    pub fn set_branch(&self, name: &str, commit: &str) -> Result<()> {
        self.set_reference(&format!("refs/heads/{name}"), commit, name)
            .doing("moving a branch")
    }

    /// Removes the lock files that a killed process has left. The caller must hold the run.
    pub fn remove_stale_locks(&self) -> Result<()> {
        for folder in ["", "refs/heads", "refs/tags/attempt"] {
            let Ok(files) = std::fs::read_dir(self.0.path().join(folder)) else {
                continue;
            };
            for file in files.flatten() {
                if file.file_name().as_encoded_bytes().ends_with(b".lock") {
                    fs_err::remove_file(file.path())?;
                }
            }
        }
        Ok(())
    }

    fn set_reference(&self, name: &str, commit: &str, why: &str) -> Result<(), git2::Error> {
        self.0.reference(name, commit.parse()?, true, why).map(drop)
    }

    fn empty_tree(&self) -> Result<Tree<'_>, git2::Error> {
        self.0.find_tree(self.0.treebuilder(None)?.write()?)
    }
}

fn attempt_tag(number: u32) -> String {
    format!("refs/tags/attempt/{number}")
}

fn blobs_in(tree: &Tree) -> Result<Vec<(String, Oid)>, git2::Error> {
    let mut blobs = Vec::new();
    tree.walk(TreeWalkMode::PreOrder, |folder, entry| {
        if entry.kind() == Some(ObjectType::Blob) {
            let name = String::from_utf8_lossy(entry.name_bytes());
            blobs.push((format!("{folder}{name}"), entry.id()));
        }
        TreeWalkResult::Ok
    })?;
    Ok(blobs)
}

/// Replaces a file in a run's folder atomically. The temporary file is in `.git`, so that a kill
/// leaves nothing among the kernel's files.
pub fn replace_file(folder: &Path, path: impl AsRef<Path>, content: &[u8]) -> Result<()> {
    let file = folder.join(path);
    let unfinished = folder.join(format!(".git/hone-note-{}", std::process::id()));
    fs_err::create_dir_all(file.parent().unwrap_or(folder))?;
    fs_err::write(&unfinished, content)?;
    Ok(fs_err::rename(unfinished, file)?)
}
