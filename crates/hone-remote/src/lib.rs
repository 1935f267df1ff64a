//! Where does a job run? Here, over ssh, under Slurm, or on a machine that a bundle is carried to.
//!
//! A [`Placement`] names *device slots*: each is one GPU, one machine's CPU or one Slurm allocation.
//! On each slot, the pool starts a *device runner*: a process that keeps a judge server running
//! there, and ends it when our link closes. A [`Judge`] hands each job to an idle runner.

pub mod bundle;
mod client;
mod link;
mod packing;
mod placement;
mod pool;
pub mod relay;
mod runner;
mod slurm;
mod ssh;
pub mod stand_in;
pub mod warm;

pub use self::client::{Completed, JobAnswer, Judge, Prefetch, Venue};
pub use self::placement::{Place, Placement, StandIns};
pub use self::slurm::Slurm;
pub use self::ssh::SshHost;
