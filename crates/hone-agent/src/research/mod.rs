//! Using what others have learnt: pages for the first brief, looking things up, sources to read at
//! a plateau, crediting them, and lessons for later runs.

mod copying;
pub mod credits;
pub mod expansion;
mod focus;
mod history;
pub mod lessons;
pub mod lookup;
pub mod notes;
pub mod passages;
mod reading_list;
pub mod researcher;
