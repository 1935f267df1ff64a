//! What a program is made from, when it is not a recipe for one of our compilers.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use hone_core::dispatch::Branch;
use hone_core::knobs::Setting;
use hone_core::task::Script;
use hone_core::{Candidate, Error, Files, Result, Task};
use serde::Serialize;
use serde_json::json;

use super::Recipe;

pub enum Source {
    Compiled(Recipe),
    /// PTX, which the driver compiles, or a [`bundle`] of Python.
    Ready(String),
    Commanded(Command),
    Dispatch(Vec<Branch<super::Plan>>),
}

/// Python `code`, laid over the files of the task's script, which it may import.
pub fn bundle(task: &Task, code: &Candidate) -> String {
    let mut files = task
        .script
        .as_ref()
        .map(Script::importable_files)
        .unwrap_or_default();
    files.extend(code.files.clone());
    json!({ "main": code.main, "files": files, "include": task.include }).to_string()
}

/// The task's own build command. It gives a shared object with `hone_launch`, or PTX.
#[derive(Serialize)]
pub struct Command {
    pub words: Vec<String>,
    main: String,
    knobs: Setting,
    pub files: Files,
}

impl Command {
    pub fn new(words: &[String], candidate: &Candidate, knobs: Setting) -> Self {
        Self {
            words: words.to_vec(),
            main: candidate.main.clone(),
            knobs,
            files: candidate.files.clone(),
        }
    }

    /// Each word is passed as it is, and no shell reads it.
    pub fn line(&self, program: &Path, output: &Path, gpu_architecture: &str) -> Vec<String> {
        let fill = |word: &String| {
            let word = self
                .knobs
                .0
                .iter()
                .fold(word.clone(), |word, (name, value)| {
                    word.replace(&format!("{{{name}}}"), &value.to_string())
                });
            word.replace("{output}", &output.display().to_string())
                .replace("{arch}", gpu_architecture)
                .replace("{source}", &self.main)
        };
        [program.display().to_string()]
            .into_iter()
            .chain(self.words.iter().skip(1).map(fill))
            .collect()
    }

    /// The knobs, for a language that reads them from the environment as it compiles.
    pub fn variables(&self) -> Vec<(&str, OsString)> {
        self.knobs
            .0
            .iter()
            .map(|(name, value)| (name.as_str(), value.to_string().into()))
            .collect()
    }
}

/// A build command's program, and the folders of its installation.
pub fn locate(words: &[String]) -> Result<(PathBuf, Vec<PathBuf>)> {
    let name = words.first().map_or("", String::as_str);
    let missing = |_| {
        Error::machine(format!("the task's build command, `{name}`, was not found"))
            .hint("install it, or put it on PATH")
    };
    let program = which::which(name).map_err(missing)?;
    // Behind rustup's stand-in is a toolchain that it could not find again from another home
    // folder.
    let rustup = program.with_file_name("rustup");
    let proxied = rustup
        .is_file()
        .then(|| crate::toolchain::output_of(&rustup, &["which", name]));
    let program = proxied.flatten().map_or(program, |path| path.trim().into());
    let folders = crate::toolchain::installation_of(&program);
    Ok((program, folders))
}
