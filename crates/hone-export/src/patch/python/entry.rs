//! The function or class that the judge called, in the user's file or in the kernel's.

use hone_core::{Error, Result, text};
use hone_syntax::python::{Module, PythonParameter, Statement, StatementKind};

pub struct PythonEntry<'a> {
    pub module: &'a Module<'a>,
    pub name: &'a str,
    /// Its `def` or `class`, or the assignment or import that binds its name.
    pub definition: &'a Statement<'a>,
    /// The statements of its file that it needs, in order.
    pub needed: Vec<&'a Statement<'a>>,
}

impl<'a> PythonEntry<'a> {
    /// `original` is the user's file. What that does as it is imported need not be done again.
    pub fn find(module: &'a Module<'a>, name: &'a str, original: &Module) -> Result<Self> {
        let definition = module
            .binding(name)
            .filter(|statement| statement.kind != StatementKind::Compound)
            .ok_or_else(|| {
                Error::input(format!("`{name}` is not defined at the top of its file"))
            })?;
        let needed = module.needed_by(|statement| {
            statement.binds.contains(name)
                || (runs_for_its_effect(statement) && !original.contains(statement))
                || matches!(
                    statement.tokens[..],
                    ["from", "__future__", ..] | ["from", .., "import", "*"]
                )
        });
        Ok(Self {
            module,
            name,
            definition,
            needed,
        })
    }

    pub fn is_class(&self) -> bool {
        self.definition.kind == StatementKind::Class
    }

    pub fn is_autograd_function(&self) -> bool {
        let bases = self.definition.bases.iter();
        let mut names = bases.flat_map(|base| text::names_in(base));
        names.any(|name| name.ends_with("Function"))
    }

    /// Those of the function, or of the class's `forward`. None if the source does not show them.
    pub fn parameters(&self) -> Option<&'a [PythonParameter<'a>]> {
        match self.definition.kind {
            StatementKind::Function => Some(&self.definition.parameters),
            _ => Some(&self.definition.method("forward")?.parameters),
        }
    }
}

fn runs_for_its_effect(statement: &Statement) -> bool {
    use StatementKind::{Docstring, MainBlock};
    statement.binds.is_empty() && !matches!(statement.kind, Docstring | MainBlock)
}
