//! Opening the library that the flags name.

use hone_core::Result;
use hone_knowledge::Library;

use crate::options::Globals;
use crate::output;

const MAX_WARNINGS: usize = 20;

/// Opens the library, and warns of pages that could not be read.
pub fn open(globals: &Globals) -> Result<Library> {
    let lessons = globals.home()?.lessons();
    let library = Library::open(&globals.knowledge_paths(), Some(lessons))?;
    for warning in library.warnings.iter().take(MAX_WARNINGS) {
        output::warn(warning);
    }
    Ok(library)
}
