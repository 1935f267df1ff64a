//! A Python kernel in files of its own, beside the user's, and whether it can run there on their
//! module's weights.

use hone_core::{Error, Files, Result};

use super::python_source::{Line, Module, Names, Statement};
use super::{Subject, offset_in, split_path};

/// A second definition of these would take the place of the user's.
const REGISTRATIONS: [&str; 3] = ["custom_op", "triton_op", "Library"];

/// The name of the module that holds the kernel's version of the user's `path`.
pub fn module_name(subject: &Subject, path: &str) -> String {
    let stem = split_path(path)
        .1
        .replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
    let stem = stem
        .trim_start_matches(|letter: char| !letter.is_ascii_alphabetic())
        .trim_end_matches('_');
    format!("{stem}{}", subject.suffix())
}

/// What the kernel needs of its main file: its entry, and what it does anew as it is imported.
pub fn needed<'m, 'a>(old: &Module, new: &'m Module<'a>, entry: &str) -> Vec<&'m Statement<'a>> {
    new.reached_from(|statement| {
        let has_effect =
            statement.binds().is_empty() && !statement.is_docstring() && !statement.is_script();
        statement.binds().contains(entry)
            || (has_effect && !old.has(statement))
            || matches!(
                statement.head(),
                ["from", "__future__", ..] | ["from", .., "import", "*"]
            )
    })
}

/// The new files. The user's own stay as they are, so an edited module gets another name.
pub fn files(
    subject: &Subject,
    old: &Module,
    new: &Module,
    needed: &[&Statement],
) -> Result<Files> {
    let main = &subject.task.baseline.main;
    for statement in needed {
        let mut words = statement
            .lines
            .iter()
            .flat_map(|line| &line.tokens)
            .flat_map(|token| token.split('.'));
        if let Some(word) =
            words.find(|word| REGISTRATIONS.contains(word) && old.source.contains(word))
        {
            return Err(Error::input(format!(
                "the kernel's `{word}` would take the place of yours in every call"
            )));
        }
        if !old.has(statement)
            && ["torch.backends", "torch.set_"]
                .iter()
                .any(|it| statement.head()[0].starts_with(it))
        {
            return Err(Error::input(format!(
                "the kernel sets `{}` for your whole program",
                statement.head()[0]
            )));
        }
    }
    let licence = new.statements.first().map_or("", |first| {
        &first.text[..offset_in(first.text, first.lines[0].tokens[0])]
    });
    let code: String = needed.iter().map(|statement| statement.text).collect();
    let mut sources = subject.optimized.clone();
    sources.insert(
        main.clone(),
        if code.starts_with(licence) {
            code
        } else {
            format!("{licence}{code}")
        },
    );

    // A module that imports an edited one must import the kernel's version.
    let is_edited = |path: &&String| {
        subject
            .original
            .get(*path)
            .is_some_and(|before| *before != sources[*path])
    };
    let mut moved = Vec::from_iter(
        sources
            .keys()
            .filter(|path| *path != main)
            .filter(is_edited),
    );
    let imports = |path: &str, other: &str| {
        !imports_of(&Module::read(&sources[path]), split_path(other).1).is_empty()
    };
    while let Some(importer) = subject.original.keys().find(|path| {
        *path != main && !moved.contains(path) && moved.iter().any(|other| imports(path, other))
    }) {
        moved.push(importer);
    }
    if let Some(path) = moved
        .iter()
        .find(|path| !path.ends_with(".py") || path.ends_with("__init__.py") || imports(path, main))
    {
        return Err(Error::input(format!(
            "the kernel changes `{path}`, which cannot be copied under another name"
        )));
    }
    let mut files = Files::new();
    for (path, source) in &sources {
        let is_moved = path == main || moved.contains(&path);
        if !is_moved && subject.original.contains_key(path) {
            continue;
        }
        let mut source = source.clone();
        for other in moved.iter().filter(|_| path.ends_with(".py")) {
            source = importing_instead(&source, split_path(other).1, &module_name(subject, other))?;
        }
        let path = if is_moved {
            format!("{}{}.py", split_path(path).0, module_name(subject, path))
        } else {
            path.clone()
        };
        files.insert(path, source.trim_start_matches('\n').to_owned());
    }
    Ok(files)
}

/// Each token of an import that names `module`, with whether it binds that name.
fn imports_of<'a>(source: &Module<'a>, module: &str) -> Vec<(&'a str, bool)> {
    let lines = source
        .statements
        .iter()
        .flat_map(|statement| &statement.lines);
    let mut found = Vec::new();
    for Line { tokens, .. } in lines.filter(|line| matches!(line.tokens[0], "import" | "from")) {
        for (place, token) in tokens.iter().enumerate().skip(1) {
            // In `from norm import norm`, the second is no module.
            let is_member =
                tokens[0] == "from" && place > 1 && tokens[1].rsplit('.').next() == Some(module);
            if token.rsplit('.').next() == Some(module) && tokens[place - 1] != "as" && !is_member {
                found.push((
                    *token,
                    tokens[place - 1] != "from" && tokens.get(place + 1) != Some(&"as"),
                ));
            }
        }
    }
    found
}

fn importing_instead(source: &str, module: &str, replacement: &str) -> Result<String> {
    let mut changed = source.to_owned();
    for (token, binds) in imports_of(&Module::read(source), module).into_iter().rev() {
        if binds && token != module {
            return Err(Error::input(format!(
                "the kernel changes `{token}`, and imports it by its whole path"
            )));
        }
        let end = offset_in(source, token) + token.len();
        let alias = if binds {
            format!(" as {module}")
        } else {
            String::new()
        };
        changed.replace_range(end - module.len()..end, &format!("{replacement}{alias}"));
    }
    Ok(changed)
}

/// The guard gives the kernel's module the user's tensors by name, and calls it in place of theirs.
pub fn check_modules(old: &[&Statement], new: &[&Statement]) -> Result<()> {
    let before = module_lines(old);
    let after = module_lines(new);
    for (whose, lines) in [("your", &before), ("the kernel's", &after)] {
        let mut targets = lines_of_calls(lines).flat_map(Line::targets);
        if let Some(target) = targets.find(|target| target.starts_with("self.")) {
            return Err(Error::input(format!(
                "{whose} module sets `{target}` during a call, which a guard cannot keep"
            )));
        }
    }
    let is_about_tensors = |token: &&str| {
        let makes_one = ["torch.", "nn.", "self.register_"]
            .iter()
            .any(|start| token.starts_with(start));
        (makes_one && !token.starts_with("torch.cuda"))
            || [".weight", ".bias", ".data"]
                .iter()
                .any(|it| token.contains(it))
    };
    let is_new = |line: &Line| {
        line.tokens[0] != "def" && before.iter().all(|(_, old)| old.tokens != line.tokens)
    };
    let mut new_lines = after
        .iter()
        .filter(|(method, line)| *method == "__init__" && is_new(line));
    match new_lines.find(|(_, line)| line.tokens.iter().any(is_about_tensors)) {
        Some((_, line)) => Err(Error::input(format!(
            "the kernel's module builds `{}` otherwise than yours, so it cannot take your weights",
            line.tokens[0]
        ))),
        None => Ok(()),
    }
}

/// The lines of the classes that have a `forward`, each with its method's name.
fn module_lines<'s, 'a>(statements: &[&'s Statement<'a>]) -> Vec<(&'a str, &'s Line<'a>)> {
    let modules = statements
        .iter()
        .filter(|statement| statement.is_class() && statement.parameters().is_some());
    modules
        .flat_map(|statement| statement.method_lines())
        .collect()
}

/// Those of `forward`, and of the methods that it leads to.
fn lines_of_calls<'s, 'a>(lines: &[(&'a str, &'s Line<'a>)]) -> impl Iterator<Item = &'s Line<'a>> {
    let mut methods = Names::from(["forward"]);
    loop {
        let reached = Vec::from_iter(
            lines
                .iter()
                .filter(|(method, _)| methods.contains(method))
                .map(|(_, line)| *line),
        );
        let known = methods.len();
        methods.extend(
            reached
                .iter()
                .flat_map(|line| &line.tokens)
                .filter_map(|token| token.strip_prefix("self.")),
        );
        if methods.len() == known {
            return reached.into_iter();
        }
    }
}
