//! The folder that `hone export` writes, as the formats fill it.

use std::path::PathBuf;

use hone_core::{Files, text};

use crate::paths::without_paths;

#[derive(Default)]
pub struct ExportFolder {
    pub files: Files,
    /// The name by which Python imports the package, if there is one.
    pub module: Option<String>,
    /// Why there is no package, if there is none.
    pub no_package: Option<String>,
    /// The files that the command points the user to, each after a one-word label.
    pub highlights: Vec<(&'static str, &'static str)>,
    /// Markdown that the README shows after the results.
    pub(crate) readme_sections: Vec<String>,
    /// The README's table of contents: paths, and what they hold.
    pub(crate) contents: Vec<(&'static str, &'static str)>,
    private_folders: Vec<PathBuf>,
}

impl ExportFolder {
    pub(crate) fn new(private_folders: Vec<PathBuf>) -> Self {
        Self {
            private_folders,
            ..Self::default()
        }
    }

    /// Adds code, which must stay exactly as it was judged.
    pub(crate) fn add_code(&mut self, path: impl Into<String>, code: String) {
        self.files.insert(path.into(), code);
    }

    /// Adds text for people, without this machine's paths or terminal control characters.
    pub(crate) fn add_report(&mut self, path: impl Into<String>, report: &str) {
        let report = text::printable(&without_paths(report, &self.private_folders));
        self.files.insert(path.into(), report);
    }
}
