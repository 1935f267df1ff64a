//! What a task format must say of itself.

use hone_core::task::Script;
use hone_core::{Candidate, Result, Task};

use crate::folder::SourceFile;
use crate::target::TargetChoice;

pub trait TaskFormat {
    /// The name that is stored with a task, and that the format's Python adapter registers under.
    fn id(&self) -> &'static str;

    /// The name that is shown to users.
    fn title(&self) -> &'static str;

    /// Whether this format should read a file that a user names. Say yes to a faulty file too, so
    /// that [`Self::read`] can explain the fault.
    fn recognizes(&self, file: &SourceFile) -> Result<bool>;

    fn read(&self, file: &SourceFile, target: TargetChoice) -> Result<Task>;

    /// The file that makes its folder one task, if the format has a folder for each task.
    fn file_in_folder(&self) -> Option<&'static str> {
        None
    }

    /// Whether a file that is found while listing a folder of tasks is a task by itself.
    fn is_task_file(&self, _file: &SourceFile) -> bool {
        false
    }

    /// Reads a candidate that is in the format's own solution format. Returns `None` for any other
    /// file, which is then read as source code.
    fn read_solution(&self, _file: &SourceFile) -> Result<Option<Candidate>> {
        Ok(None)
    }

    /// Whether a task lists its workloads outside its code, and so can be shown even though a
    /// package that the code imports is missing.
    fn declares_workloads(&self) -> bool {
        true
    }

    /// The file and the name of the task's function that makes inputs, if it has one. An exported
    /// package's tests call it.
    fn input_function<'a>(&self, _script: &'a Script) -> Option<(&'a str, &'a str)> {
        None
    }

    /// Whether what that function returns is the call's only argument, even if it is a tuple.
    fn passes_inputs_as_one(&self) -> bool {
        false
    }
}
