//! What to try next: the plan's directions, and which of them a round takes.

pub mod first_plan;
pub mod lineage;
pub mod plan;
pub mod planner;
pub mod subject;
