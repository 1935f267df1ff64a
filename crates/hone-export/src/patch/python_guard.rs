//! A guard in front of the user's Python function or module, which stays as it is. Gradients are
//! not judged, so no Python kernel replaces their code.

use hone_core::{Error, Result, Target, text};
use serde_json::json;

use super::python_source::{self, Module, Names, Statement};
use super::{Change, Subject, offset_in, python_calls, python_kernel, split_path};

const TEMPLATE: &str = include_str!("../../templates/guard.py");

/// Torch's switches for TF32, which hold for a whole program.
const PRECISION_SWITCHES: [&str; 3] = [
    "allow_tf32",
    "fp32_precision",
    "set_float32_matmul_precision",
];

/// One side's main file.
struct Side<'m, 'a> {
    module: &'m Module<'a>,
    entry: &'m str,
    definition: &'m Statement<'a>,
    /// The statements that the entry needs.
    needed: Vec<&'m Statement<'a>>,
}

pub fn change(subject: &Subject) -> Result<Change> {
    let Subject { task, winner, .. } = subject;
    let main = &task.baseline.main;
    let old_entry = task
        .baseline
        .header()?
        .entry
        .ok_or_else(|| Error::input("the baseline names no entry"))?;
    let new_entry = winner
        .kernel
        .header()?
        .entry
        .unwrap_or_else(|| old_entry.clone());
    let old_module = Module::read(&subject.original[main]);
    let new_module = Module::read(&subject.optimized[main]);
    let old = Side::of(&old_module, &old_module, &old_entry)?;
    let new = Side::of(&old_module, &new_module, &new_entry)?;
    check_calls(subject, &old, &new)?;
    check_precision(subject)?;

    let mut files = subject.original.clone();
    files.extend(python_kernel::files(
        subject,
        old.module,
        new.module,
        &new.needed,
    )?);
    let kernel_module = python_kernel::module_name(subject, main);
    let guard_module = format!("{kernel_module}_guard");
    files.insert(
        format!("{}{guard_module}.py", split_path(main).0),
        guard(subject, &old, &new, &kernel_module)?,
    );
    files.insert(main.clone(), guarded(main, &old, &guard_module));
    let reach = format!(
        "`{old_entry}` keeps its code. A guard sends it to the kernel in `{kernel_module}.py` \
         only on the shapes, dtypes, strides, scalars and settings of the workloads above, in \
         eager calls that need no gradient. The guard's own time, about 10 µs of the host's for \
         each call, is not in these figures."
    );
    Ok(Change {
        files,
        reach,
        caveats: Vec::new(),
    })
}

impl<'m, 'a> Side<'m, 'a> {
    fn of(original: &Module, module: &'m Module<'a>, entry: &'m str) -> Result<Self> {
        let is_plain =
            |statement: &&Statement| statement.is_definition() || statement.lines.len() == 1;
        let definition = module.binding(entry).filter(is_plain);
        let definition = definition.ok_or_else(|| {
            Error::input(format!("`{entry}` is not defined at the top of its file"))
        })?;
        Ok(Self {
            module,
            entry,
            definition,
            needed: python_kernel::needed(original, module, entry),
        })
    }
}

/// The judge undoes what a kernel switches on as it is imported. In the user's program, nothing
/// would.
fn check_precision(subject: &Subject) -> Result<()> {
    let is_theirs = |line: &str| {
        subject
            .original
            .values()
            .any(|source| source.lines().any(|theirs| theirs == line))
    };
    // Triton's `dot` has a keyword `allow_tf32` too, which switches nothing.
    let sets = |line: &str, switch: &str| {
        line.contains(&format!(".{switch}"))
            || (switch != "allow_tf32" && text::names_in(line).any(|name| name == switch))
    };
    for line in subject.optimized.values().flat_map(|source| source.lines()) {
        if let Some(switch) = PRECISION_SWITCHES.iter().find(|switch| sets(line, switch))
            && !is_theirs(line)
        {
            return Err(Error::input(format!(
                "the kernel uses `{switch}`, which would hold for your whole program"
            )));
        }
    }
    Ok(())
}

/// The guard passes on the user's own arguments, and their module's own weights.
fn check_calls(subject: &Subject, old: &Side, new: &Side) -> Result<()> {
    let has_weights = |plan: &serde_json::Value| {
        plan["state"]
            .as_object()
            .is_some_and(|state| !state.is_empty())
    };
    let mut plans = subject
        .task
        .workloads
        .iter()
        .filter_map(|workload| workload.scripted.as_ref()?.plan.as_ref());
    if !old.definition.is_class() && plans.any(has_weights) {
        return Err(Error::input(format!(
            "`{}` is an instance of a module, and not its class",
            old.entry
        )));
    }
    let is_autograd = |side: &Side| {
        side.definition
            .head()
            .iter()
            .any(|token| token.ends_with("Function") && *token != side.entry)
    };
    if old.definition.is_class() != new.definition.is_class()
        || (old.definition.is_class() && is_autograd(old) != is_autograd(new))
    {
        return Err(Error::input(format!(
            "the kernel is another kind of thing than `{}`",
            old.entry
        )));
    }
    if let (Some(before), Some(after)) = (old.definition.parameters(), new.definition.parameters())
    {
        let takes_more = after.iter().filter(|it| !it.has_default).count()
            > before.iter().filter(|it| !it.has_default).count();
        // With `[args]`, the judge passes each function what it names.
        let names_others = !before
            .iter()
            .map(|it| it.name)
            .eq(after.iter().map(|it| it.name));
        if takes_more || (names_others && subject.task.script.is_none()) {
            return Err(Error::input(format!(
                "the kernel takes other arguments than `{}`",
                old.entry
            )));
        }
    }
    if old.definition.is_class() {
        python_kernel::check_modules(&old.needed, &new.needed)
    } else {
        Ok(())
    }
}

/// The user's file, with an import and a decorator.
fn guarded(main: &str, old: &Side, guard_module: &str) -> String {
    let source = old.module.source;
    let name = if source.contains("guarded") {
        guard_module
    } else {
        "guarded"
    };
    let mut changed = source.to_owned();
    if old.definition.is_definition() {
        changed.insert_str(
            offset_in(source, old.definition.lines[0].tokens[0]),
            &format!("@{name}(globals())\n"),
        );
    } else {
        let line_break = if old.definition.text.ends_with('\n') {
            ""
        } else {
            "\n"
        };
        let end = offset_in(source, old.definition.text) + old.definition.text.len();
        changed.insert_str(
            end,
            &format!("{line_break}{0} = {name}(globals())({0})\n", old.entry),
        );
    }
    let alias = if name == "guarded" {
        String::new()
    } else {
        format!(" as {name}")
    };
    let import = importing(main, old, "", |dot| {
        format!("from {dot}{guard_module} import guarded{alias}")
    });
    let end = python_source::header_end(source)
        .min(offset_in(source, old.definition.text) + old.definition.text.len());
    let end = if old.definition.is_import() {
        offset_in(source, old.definition.text)
    } else {
        end
    };
    let gap = if source[end..].starts_with('\n') {
        ""
    } else {
        "\n\n"
    };
    changed.insert_str(end, &format!("{import}{gap}"));
    changed
}

/// The lines that import a file beside `main`. `statement` is given the dot of a relative import,
/// or nothing.
fn importing(main: &str, old: &Side, indent: &str, statement: impl Fn(&str) -> String) -> String {
    let is_in_package = main.contains('/');
    // A package's file that is run as a script has no package.
    if is_in_package && old.module.statements.iter().any(Statement::is_script) {
        let [relative, absolute] = [".", ""].map(statement);
        return format!(
            "{indent}if __package__:\n{indent}    {relative}\n{indent}else:\n{indent}    \
             {absolute}\n"
        );
    }
    format!(
        "{indent}{}\n",
        statement(if is_in_package { "." } else { "" })
    )
}

fn guard(subject: &Subject, old: &Side, new: &Side, kernel_module: &str) -> Result<String> {
    let Subject { task, winner, .. } = subject;
    let parameters = old.definition.parameters();
    let mut calls = Vec::new();
    for workload in &task.workloads {
        let call = python_calls::call(workload, parameters.as_deref())?;
        if !calls.contains(&call) {
            calls.push(call);
        }
    }
    let digits = winner
        .device
        .architecture
        .trim_matches(|letter: char| !letter.is_ascii_digit())
        .parse::<u32>();
    let capability = match digits {
        Ok(number) if task.target == Target::Cuda => {
            python_calls::tuple([number / 10, number % 10])
        }
        _ => "None".into(),
    };
    let pins = winner
        .evidence
        .pins
        .as_ref()
        .filter(|pins| pins.as_object().is_some_and(|pins| !pins.is_empty()));
    let import = importing(&task.baseline.main, old, "    ", |dot| match dot {
        "" => format!("import {kernel_module}"),
        _ => format!("from . import {kernel_module}"),
    });
    let verified = format!(
        "DEVICE = \"{}\"\nCAPABILITY = {capability}\n# The original's constants, which the kernel \
         may have built in.\nCONSTANTS: dict[str, Any] = {{{}}}\n# The original's classes and \
         other globals, which the kernel uses too.\nSHARED: list[str] = {}\n# The original's \
         globals, any of which may need a gradient.\nUSED: list[str] = {}\n{}\n\ndef \
         import_kernel() -> Any:\n{import}\n    return {kernel_module}\n\n\ndef verified_calls() \
         -> list[Call]:\n    return [\n{}    ]\n\n\n",
        task.target,
        text::join(
            old.needed
                .iter()
                .filter_map(|it| constant(it))
                .map(|(name, value)| format!("\"{name}\": {value}")),
            ", "
        ),
        json!(shared_names(old, new)),
        json!(Names::from_iter(
            old.needed
                .iter()
                .filter(|it| !it.is_definition())
                .flat_map(|it| it.binds())
        )),
        pins.map(|pins| format!("PINS = {pins}\n"))
            .unwrap_or_default(),
        calls.concat(),
    );
    let sections = [
        ("class", old.definition.is_class()),
        ("pins", pins.is_some()),
        ("pickle", verified.contains("unpickled(")),
    ];
    let mut code = String::new();
    let mut is_left_out = false;
    for line in TEMPLATE.split_inclusive('\n') {
        match line
            .trim()
            .strip_prefix("# <")
            .and_then(|mark| mark.strip_suffix('>'))
        {
            Some("/verified") => {
                code += &verified;
                is_left_out = false;
            }
            Some(mark) => is_left_out = !mark.starts_with('/') && !sections.contains(&(mark, true)),
            None if is_left_out => {}
            None => {
                let line = line
                    .replace("`ENTRY`", &format!("`{}`", old.entry))
                    .replace("KERNEL_ENTRY", new.entry);
                code += &line.replace("KERNEL_MODULE", kernel_module);
            }
        }
    }
    Ok(code)
}

/// The name and the value of `EPS = 1e-6`.
fn constant<'a>(statement: &Statement<'a>) -> Option<(&'a str, String)> {
    let [line] = &statement.lines[..] else {
        return None;
    };
    let [name] = line.targets()[..] else {
        return None;
    };
    let value = line.tokens.split(|token| *token == "=").nth(1)?.concat();
    let is_literal = value
        .replace('_', "")
        .parse::<f64>()
        .is_ok_and(f64::is_finite)
        || ["True", "False", "None"].contains(&value.as_str())
        || (value.starts_with(['"', '\'']) && line.tokens[line.tokens.len() - 2] == "=");
    (is_literal && text::is_identifier(name)).then_some((name, value))
}

/// The classes and globals that the kernel has as the user does, with all that they use. A copy of
/// an enum, or of a table that their program fills, would not be the same thing.
fn shared_names<'a>(old: &Side, new: &Side<'_, 'a>) -> Vec<&'a str> {
    let is_shared = |statement: &&&Statement| {
        let is_plain = statement.is_class()
            || (statement.lines.len() == 1 && !statement.is_import() && !statement.is_definition());
        let needed = new
            .module
            .reached_from(|other| std::ptr::eq(other, **statement));
        is_plain
            && constant(statement).is_none()
            && needed
                .iter()
                .all(|other| old.module.has(other) && !other.binds().contains(new.entry))
    };
    new.needed
        .iter()
        .filter(is_shared)
        .flat_map(|statement| statement.binds())
        .collect()
}
