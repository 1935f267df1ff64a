//! A task's own build command, which must produce PTX or a shared object with `hone_launch`.

use std::ffi::OsString;
use std::path::Path;

use hone_core::header::Header;
use hone_core::knobs::Setting;
use hone_core::{Candidate, Error, Files, Result, Task};
use serde::Serialize;

#[derive(Serialize)]
pub struct BuildCommand {
    pub words: Vec<String>,
    main: String,
    knobs: Setting,
    pub files: Files,
}

impl BuildCommand {
    pub fn new(task: &Task, candidate: &Candidate, header: &Header) -> Result<Self> {
        let Some(words) = &task.build else {
            let message = format!("hone has no compiler for `{}`", candidate.main);
            return Err(Error::input(message).hint("give the task a `build` command"));
        };
        Ok(Self {
            words: words.clone(),
            main: candidate.main.clone(),
            knobs: header.knobs.current(),
            files: candidate.files.clone(),
        })
    }

    /// Returns the command line with its placeholders filled in. No shell reads it.
    pub fn line(&self, program: &Path, output: &Path, gpu_architecture: &str) -> Vec<String> {
        let mut line = vec![program.display().to_string()];
        for word in self.words.iter().skip(1) {
            let mut word = word.clone();
            for (name, value) in &self.knobs.0 {
                word = word.replace(&format!("{{{name}}}"), &value.to_string());
            }
            let word = word
                .replace("{output}", &output.display().to_string())
                .replace("{arch}", gpu_architecture)
                .replace("{source}", &self.main);
            line.push(word);
        }
        line
    }

    /// Returns the knobs as environment variables, for a language that reads those as it compiles.
    pub fn variables(&self) -> Vec<(&str, OsString)> {
        let knobs = self.knobs.0.iter();
        knobs
            .map(|(name, value)| (name.as_str(), value.to_string().into()))
            .collect()
    }
}
