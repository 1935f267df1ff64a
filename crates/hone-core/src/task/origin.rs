//! Where the baseline came from.

use serde::{Deserialize, Serialize};

use crate::text;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub repository: Option<String>,
    pub commit: Option<String>,
    /// The file's path within the repository.
    pub path: Option<String>,
    pub licence: Option<String>,
    /// Whether the file differed from that commit.
    pub modified: bool,
}

impl std::fmt::Display for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let commit = self
            .commit
            .as_ref()
            .map(|commit| format!("commit {commit}"));
        let modified = self.modified.then(|| "with changes".to_owned());
        let parts = [
            &self.path,
            &self.repository,
            &commit,
            &modified,
            &self.licence,
        ];
        f.write_str(&text::join(parts.into_iter().flatten(), ", "))
    }
}
