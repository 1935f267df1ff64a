//! Moving `main` in a repository whose folder somebody may be editing. Only bytes that a commit
//! holds are ever replaced.

use std::io::ErrorKind;
use std::path::Path;

use git2::{DiffFile, ObjectType, Oid, Signature, Tree};
use hone_core::{Context, Result};

use super::repository::{MAIN, Repository, replace_file};

const MOVING: &str = "moving the main branch";

impl Repository {
    /// Moves `main` to `commit`. The folder follows, unless that would replace or remove an edit:
    /// then all of it stays as it is.
    pub fn set_main(&self, commit: &str) -> Result<()> {
        let git = self.git();
        let target = commit
            .parse()
            .and_then(|id| git.find_commit(id))
            .doing(MOVING)?;
        let main = git.refname_to_id(MAIN).ok();
        if main == Some(target.id()) {
            return Ok(());
        }
        // Any commit on `main` above the merge base is the user's own, or a withdrawn kernel.
        let base = main.and_then(|main| git.merge_base(main, target.id()).ok());
        if let Some(main) = main.filter(|main| Some(*main) != base) {
            self.keep(main)?;
        }
        // Whoever has checked out another branch or an attempt keeps that.
        let head = git.find_reference("HEAD").doing(MOVING)?;
        if head.symbolic_target_bytes() == Some(MAIN.as_bytes()) {
            let before = base
                .map(|base| git.find_commit(base)?.tree())
                .transpose()
                .doing(MOVING)?;
            let after = target.tree().doing(MOVING)?;
            self.update_folder(before.as_ref(), &after)?;
            self.reset_index(main, &after)?;
        }
        git.reference(MAIN, target.id(), true, "best so far")
            .map(drop)
            .doing(MOVING)
    }

    /// Gives a commit a branch, so that it stays reachable.
    fn keep(&self, commit: Oid) -> Result<()> {
        let commit = commit.to_string();
        self.set_branch(&format!("kept/{commit:.8}"), &commit)
    }

    /// Updates the files, unless the user has edited one of them. A file may have its new content
    /// already, after a kill or because the winner was written there.
    fn update_folder(&self, before: Option<&Tree>, after: &Tree) -> Result<()> {
        let git = self.git();
        let Some(folder) = git.workdir() else {
            return Ok(());
        };
        let changes = git
            .diff_tree_to_tree(before, Some(after), None)
            .doing(MOVING)?;
        let mut outdated = Vec::new();
        for change in changes.deltas() {
            let Some(path) = change.new_file().path() else {
                continue;
            };
            if holds(&folder.join(path), &change.new_file()) {
                continue;
            }
            if !holds(&folder.join(path), &change.old_file()) {
                return Ok(());
            }
            outdated.push((path, change.new_file()));
        }
        for (path, file) in outdated {
            if file.exists() {
                let blob = git.find_blob(file.id()).doing(MOVING)?;
                replace_file(folder, path, blob.content())?;
            } else {
                fs_err::remove_file(folder.join(path))?;
            }
        }
        Ok(())
    }

    /// What was staged may since have been edited away in the folder, so it is committed first.
    fn reset_index(&self, main: Option<Oid>, tree: &Tree) -> Result<()> {
        let git = self.git();
        let mut index = git.index().doing(MOVING)?;
        index.read(true).doing(MOVING)?;
        if let Some(main) = main
            && let Ok(staged) = index.write_tree()
        {
            let main = git.find_commit(main).doing(MOVING)?;
            if staged != main.tree_id() && staged != tree.id() {
                let author = Signature::now("hone", "hone@localhost").doing(MOVING)?;
                let staged = git.find_tree(staged).doing(MOVING)?;
                let message = "Keep what was staged";
                let commit = git.commit(None, &author, &author, message, &staged, &[&main]);
                self.keep(commit.doing(MOVING)?)?;
            }
        }
        index
            .read_tree(tree)
            .and_then(|()| index.write())
            .doing(MOVING)
    }
}

/// Whether `path` has exactly the bytes of `file`, or both are missing.
fn holds(path: &Path, file: &DiffFile) -> bool {
    match path.symlink_metadata() {
        Ok(found) => {
            found.is_file()
                && Oid::hash_file(ObjectType::Blob, path).is_ok_and(|id| id == file.id())
        }
        Err(error) => error.kind() == ErrorKind::NotFound && !file.exists(),
    }
}
