//! A region may be defined in a script that does its work as it is imported. A package that imported
//! its copy of that file would run the script again, inside itself.

use hone_syntax::python::{Module, Statement, StatementKind};

use super::entry::PythonEntry;
use super::kernel_files::main_module;

/// `source` without the work of the `original` script. It is either that file, or a kernel's
/// version of it. None if the original never reaches `entry` as it is imported.
pub fn without_the_scripts_work(source: &str, original: &str, entry: &str) -> Option<String> {
    let original = Module::parse(original);
    if !is_script(&original, entry) {
        return None;
    }
    let module = Module::parse(source);
    let mut kernel = PythonEntry::find(&module, entry, &original).ok()?;
    // A constructor's recorded arguments may be instances of the file's other classes.
    kernel.needed = module.needed_by(|statement| {
        matches!(statement.kind, StatementKind::Class | StatementKind::Import)
            || kernel.needed.iter().any(|it| std::ptr::eq(*it, statement))
            || !original.contains(statement)
    });
    Some(main_module(&kernel))
}

fn is_script(module: &Module, entry: &str) -> bool {
    let defines_entry = |statement: &Statement| statement.binds.contains(entry);
    let of_entry = module.needed_by(defines_entry);
    module.statements.iter().any(|statement| {
        let is_this = |other: &Statement| std::ptr::eq(other, statement);
        matches!(
            statement.kind,
            StatementKind::Simple | StatementKind::Compound
        ) && !of_entry.iter().any(|it| is_this(it))
            && module.needed_by(is_this).into_iter().any(defines_entry)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_file_that_runs_its_region_is_cut_down() {
        let cut = |source: &str| without_the_scripts_work(source, source, "f");
        let library = "import os\nN = 2\ndef f(x):\n    return N * x\n";
        let main = format!("{library}def main():\n    f(1)\nprint('loading')\n");
        assert_eq!(cut(&format!("{main}main()\n")).unwrap(), library);
        assert_eq!(cut(&main), None);
        let guarded = format!("{main}if __name__ == \"__main__\":\n    main()\n");
        assert_eq!(cut(&guarded), None);
    }
}
