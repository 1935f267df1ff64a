//! A round's tools, which are the same for every proposer: how they are described, asked for and
//! answered. The workbench carries them out.

pub mod arguments;
pub mod definitions;
pub mod reply;
pub mod request;
