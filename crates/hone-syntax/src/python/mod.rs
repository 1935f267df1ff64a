//! Python: a file's imports, its top-level statements, and its calls.

mod calls;
mod imports;
mod module;
mod statement;
mod tree;

pub use self::calls::{Call, calls};
pub use self::imports::{Import, ImportedName, imported_modules, imports};
pub use self::module::{Module, Names};
pub use self::statement::{Method, PythonParameter, SimpleStatement, Statement, StatementKind};
