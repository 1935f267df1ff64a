//! Python: a file's imports, and its top-level statements.

mod imports;
mod module;
mod statement;
mod tree;

pub use self::imports::{Import, ImportedName, imported_modules, imports};
pub use self::module::{Module, Names};
pub use self::statement::{Method, PythonParameter, SimpleStatement, Statement, StatementKind};
