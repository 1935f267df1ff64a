//! A run's git repository. `main` is the ladder of optimizations; a tag keeps each attempt
//! reachable.

use std::path::Path;

use git2::build::TreeUpdateBuilder;
use git2::{FileMode, ObjectType, RepositoryInitOptions, Signature, TreeWalkMode, TreeWalkResult};
use hone_core::{Candidate, Context, Files, Result, text};

use crate::notes::{PLAN, PROFILES};

pub(crate) const MAIN: &str = "refs/heads/main";
pub(crate) const NOTES: &str = "refs/heads/notes";

pub struct Repository(git2::Repository);

impl Repository {
    pub fn create(path: &Path) -> Result<Self> {
        let mut options = RepositoryInitOptions::new();
        // The user's templates could bring hooks along.
        options
            .initial_head(MAIN)
            .no_reinit(true)
            .external_template(false);
        let git =
            git2::Repository::init_opts(path, &options).doing("creating the run's repository")?;
        fs_err::create_dir_all(git.path().join("info"))?;
        fs_err::write(
            git.path().join("info/exclude"),
            format!("/{PLAN}\n/{PROFILES}\n"),
        )?;
        Ok(Self(git))
    }

    pub fn open(path: &Path) -> Result<Self> {
        // It would keep every commit of a long run in memory, and few are read twice.
        git2::opts::enable_caching(false);
        git2::Repository::open(path)
            .map(Self)
            .doing("opening the run's repository")
    }

    pub fn git(&self) -> &git2::Repository {
        &self.0
    }

    /// A commit that holds just these files, and that nothing refers to yet.
    pub fn commit(
        &self,
        files: &Files,
        parent: Option<&str>,
        author: &str,
        message: &str,
    ) -> Result<String> {
        let write = || {
            let git = &self.0;
            let mut tree = TreeUpdateBuilder::new();
            for (path, text) in files {
                tree.upsert(path.as_str(), git.blob(text.as_bytes())?, FileMode::Blob);
            }
            let empty = git.find_tree(git.treebuilder(None)?.write()?)?;
            let tree = git.find_tree(tree.create_updated(git, &empty)?)?;
            let parent = parent
                .map(|parent| git.find_commit(parent.parse()?))
                .transpose()?;
            let author = Signature::now(
                &text::printable(author).replace(['<', '>', '\n'], "_"),
                "hone@localhost",
            )?;
            git.commit(
                None,
                &author,
                &author,
                &format!("{}\n", text::printable(message)),
                &tree,
                &Vec::from_iter(&parent),
            )
        };
        write().map(|commit| commit.to_string()).doing("committing")
    }

    pub fn note(&self, path: &str) -> Option<Vec<u8>> {
        Some(
            self.0
                .revparse_single(&format!("{NOTES}:{path}"))
                .ok()?
                .peel_to_blob()
                .ok()?
                .content()
                .to_owned(),
        )
    }

    /// Commits one file on the notes' branch, unless it stands there already.
    pub fn add_note(&self, path: &str, content: &[u8], message: &str) -> Result<()> {
        let write = || {
            let git = &self.0;
            let parent = git
                .find_reference(NOTES)
                .and_then(|notes| notes.peel_to_commit())
                .ok();
            let before = parent.as_ref().map_or_else(
                || git.find_tree(git.treebuilder(None)?.write()?),
                git2::Commit::tree,
            )?;
            let tree = TreeUpdateBuilder::new()
                .upsert(path, git.blob(content)?, FileMode::Blob)
                .create_updated(git, &before)?;
            if tree == before.id() {
                return Ok(());
            }
            let author = Signature::now("hone", "hone@localhost")?;
            git.commit(
                Some(NOTES),
                &author,
                &author,
                message,
                &git.find_tree(tree)?,
                &Vec::from_iter(&parent),
            )
            .map(drop)
        };
        write().doing("committing")
    }

    pub fn tag_attempt(&self, number: u32, commit: &str) -> Result<()> {
        let tag = || {
            self.0.reference(
                &format!("refs/tags/attempt/{number}"),
                commit.parse()?,
                true,
                "attempt",
            )
        };
        tag().map(drop).doing("tagging an attempt")
    }

    pub fn set_branch(&self, name: &str, commit: &str) -> Result<()> {
        let set = || {
            self.0
                .reference(&format!("refs/heads/{name}"), commit.parse()?, true, name)
        };
        set().map(drop).doing("moving a branch")
    }

    /// For one whose row was never written.
    pub fn untag_attempt(&self, number: u32) -> Result<()> {
        let tag = self
            .0
            .find_reference(&format!("refs/tags/attempt/{number}"));
        tag.map_or(Ok(()), |mut tag| tag.delete())
            .doing("removing a tag")
    }

    /// Those that a killed process has left. The caller must have the run to itself.
    pub fn drop_locks(&self) -> Result<()> {
        for folder in ["", "refs/heads", "refs/tags/attempt"] {
            let files = std::fs::read_dir(self.0.path().join(folder))
                .into_iter()
                .flatten()
                .flatten();
            let mut locks =
                files.filter(|file| file.file_name().as_encoded_bytes().ends_with(b".lock"));
            locks.try_for_each(|lock| fs_err::remove_file(lock.path()))?;
        }
        Ok(())
    }

    pub fn candidate(&self, commit: &str, main: String) -> Result<Candidate> {
        let read = || {
            let mut blobs = Vec::new();
            self.0.find_commit(commit.parse()?)?.tree()?.walk(
                TreeWalkMode::PreOrder,
                |folder, entry| {
                    if entry.kind() == Some(ObjectType::Blob) {
                        blobs.push((
                            format!("{folder}{}", String::from_utf8_lossy(entry.name_bytes())),
                            entry.id(),
                        ));
                    }
                    TreeWalkResult::Ok
                },
            )?;
            let text = |(path, blob)| {
                Ok((
                    path,
                    String::from_utf8_lossy(self.0.find_blob(blob)?.content()).into_owned(),
                ))
            };
            blobs
                .into_iter()
                .map(text)
                .collect::<Result<Files, git2::Error>>()
        };
        Ok(Candidate {
            main,
            files: read().doing("reading a commit")?,
        })
    }
}
