//! Driving a run: from its start, through its rounds, to its ending.

mod dispatcher;
mod final_race;
pub mod finish;
mod next_step;
mod reading;
mod rounds;
mod run_state;
pub mod start;
pub mod step_api;
