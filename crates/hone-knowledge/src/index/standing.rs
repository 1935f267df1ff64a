//! How likely an entry is to answer a question, whatever its words.

use strum::{Display, VariantArray};

use crate::pack::{page, tables};
use crate::{Entry, Kind};

#[derive(Clone, Copy, Display, VariantArray)]
pub enum Standing {
    /// It says in general what to do, and why.
    Advice,
    /// It says what one change or one run did, and why.
    Case,
    /// It says what a project or an author has, and where.
    Guide,
    /// A change in its author's words.
    Described,
    /// A file, with its comments or with what the pages say of it.
    File,
    /// Only names and links: a mined row, or a list of pages.
    Listing,
}

impl Standing {
    pub fn of(entry: &Entry) -> Self {
        let is_list = page::stem(&entry.key) == "index" || entry.key.starts_with(tables::FOLDER);
        match entry.kind {
            Kind::Page if is_list => Self::Listing,
            Kind::Framework | Kind::SourceGuide | Kind::Blog => Self::Guide,
            Kind::Pr | Kind::OpenPr if entry.text.is_empty() => Self::Listing,
            Kind::Pr | Kind::OpenPr => Self::Described,
            Kind::KernelFile | Kind::Test | Kind::Benchmark => Self::File,
            Kind::Topic | Kind::Manual | Kind::Note => Self::Advice,
            Kind::Entry | Kind::Lesson | Kind::Page => Self::Case,
        }
    }

    pub fn weight(self) -> f32 {
        match self {
            Self::Advice => 1.5,
            Self::Case => 1.1,
            Self::Guide => 1.0,
            Self::Described => 1.0,
            Self::File => 0.7,
            Self::Listing => 0.6,
        }
    }

    pub fn label(self) -> String {
        format!("standing:{self}")
    }
}
