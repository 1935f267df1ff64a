//! How a file in one of the task formats, a C signature or a recorded script becomes a task.

#[cfg(test)]
mod fuzzing;
pub mod init;
pub mod read;
