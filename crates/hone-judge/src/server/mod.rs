//! The judge server: the long-lived process that owns the buffers and runs the jobs. It never loads
//! a kernel.
//!
//! `connection` speaks to the client. `startup` opens the device and builds the task's own code,
//! `audit` tests the task, and `jobs` hands each job to the code that runs it.

mod audit;
mod connection;
mod evaluate;
mod jobs;
mod session;
mod startup;
mod supervisor;

pub use self::connection::serve;
