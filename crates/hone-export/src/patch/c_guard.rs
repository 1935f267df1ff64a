//! A C, C++ or CUDA kernel in a header of its own, which the user's function calls where it was
//! verified.

use hone_core::dependency::tokens;
use hone_core::header::items;
use hone_core::task::{ArgKind, Number, ParamKind, Workload};
use hone_core::{Dtype, Error, Language, Result, Target, Task, text};

use super::c_replacement::Entry;
use super::c_source::{self, Item, Kind, Names, first_name};
use super::{Change, Subject, offset_in, split_path};

/// What `malloc` gives, and the most that a CUDA thread's access needs.
const MIN_ALIGNMENT: usize = 16;
/// What an aligned AVX-512 access needs.
const MAX_ALIGNMENT: usize = 64;

/// The names that the header defines anew while the user's code keeps its own.
struct Renaming<'a> {
    names: Names<'a>,
    suffix: String,
}

/// `why` the kernel does not simply replace their code.
pub fn change(subject: &Subject, old: &Entry, new: &Entry, why: &str) -> Result<Change> {
    if old.passed.contains(&"stream".into()) && !new.passed.contains(&"stream".into()) {
        return Err(Error::input("the kernel does not take your stream"));
    }
    // The header is included above the function, outside any condition or namespace.
    let place = old
        .unit
        .items
        .iter()
        .position(|item| std::ptr::eq(item, old.function))
        .unwrap_or(0);
    let is_outside = |item: &Item| item.context.is_empty() && item.file == old.function.file;
    let place = old.unit.items[..=place]
        .iter()
        .rposition(is_outside)
        .unwrap_or(place);
    let (above, below) = old.unit.items.split_at(place);

    let is_extra = |item: &Item| {
        item.names.is_empty()
            && !item.is_structure()
            && above.iter().all(|it| it.tokens != item.tokens)
    };
    let copied = copied_names(old, new, below, &is_extra)?;
    let mut renamed = Names::from_iter(copied.intersection(&old.unit.names()).copied());
    // A macro of theirs that the kernel has dropped must not reach into it.
    let macros = above
        .iter()
        .filter(|item| item.kind == Kind::Macro)
        .flat_map(|item| item.names.iter().copied());
    renamed.extend(macros.filter(|name| new.unit.named(name).next().is_none()));
    let renaming = Renaming {
        names: renamed,
        suffix: subject.suffix(),
    };
    let is_kept = |item: &&Item| {
        item.is_structure() || is_extra(item) || item.names.iter().any(|name| copied.contains(name))
    };
    let kept = without_empty_scopes(new.unit.items.iter().filter(is_kept));

    let path = old.function.file;
    let (folder, stem, _) = split_path(path);
    let extension = if subject.task.target == Target::Cuda {
        "cuh"
    } else {
        "h"
    };
    let header_name = format!("{stem}{}.{extension}", renaming.suffix);
    let test = format!("can_use_{}{}", old.name(), renaming.suffix);
    let (test_definition, tested) = test_of(subject, old, new, &test)?;
    let header = c_source::licence_of(&subject.original[path]).to_owned()
        + &header(subject, old, &kept, &renaming, &test_definition);

    let mut source = subject.original[path].clone();
    let original = &subject.original[path];
    let brace = old
        .function
        .opening_brace()
        .ok_or_else(|| Error::input("the entry has no body"))?;
    let guard = guard(
        subject,
        old,
        new,
        &renaming,
        &format!("{test}({})", tested.join(", ")),
    )?;
    let body = &original[offset_in(original, brace) + 1..];
    match body
        .split_once('\n')
        .filter(|(rest, _)| rest.trim().is_empty() || rest.trim_start().starts_with("//"))
    {
        Some((_, next)) => source.insert_str(offset_in(original, next), &guard),
        None => source.insert_str(offset_in(original, body), &format!("\n{guard}")),
    }
    let first = &below[0];
    let comments = &original[offset_in(original, first.text)..offset_in(original, first.tokens[0])];
    let at = match offset_in(original, comments) {
        0 => c_source::header_end(original),
        start => start + comments.len() - comments.trim_start_matches('\n').len(),
    };
    let line_break = if at == 0 || original[..at].ends_with('\n') {
        ""
    } else {
        "\n"
    };
    source.insert_str(at, &format!("{line_break}#include \"{header_name}\"\n\n"));

    let mut files = subject.original.clone();
    files.insert(path.to_owned(), source);
    files.insert(format!("{folder}{header_name}"), header);
    let reach = format!(
        "`{}` keeps its code, since {why}. It calls the new kernel in `{header_name}` where \
         `{test}` holds.",
        old.name()
    );
    Ok(Change {
        files,
        reach,
        caveats: Vec::new(),
    })
}

/// What the kernel needs, and cannot take from the user's code above the header.
fn copied_names<'a>(
    old: &Entry,
    new: &Entry<'a>,
    below: &[Item],
    is_extra: &dyn Fn(&Item) -> bool,
) -> Result<Names<'a>> {
    let extras = new
        .unit
        .items
        .iter()
        .filter(|item| is_extra(item))
        .flat_map(Item::uses);
    let mut needed = new.unit.reached_from(extras.chain([new.name()]), None);
    // An operator is used without being named.
    if !old.unit.agrees_on(new.unit, "operator") {
        if old.unit.names().contains("operator") {
            return Err(Error::input(
                "the kernel changes operators that your code uses",
            ));
        }
        needed.extend(new.unit.reached_from(["operator"], None));
    }
    let differs = |name: &&str| {
        !old.unit.agrees_on(new.unit, name) || below.iter().any(|item| item.names.contains(name))
    };
    let different = Names::from_iter(needed.iter().copied().filter(differs));
    needed.retain(|name| !new.unit.reached_from([*name], None).is_disjoint(&different));
    Ok(needed)
}

fn without_empty_scopes<'i, 'a>(items: impl Iterator<Item = &'i Item<'a>>) -> Vec<&'i Item<'a>> {
    let mut kept: Vec<&Item> = Vec::new();
    for item in items {
        let opening = kept
            .iter()
            .rposition(|earlier| earlier.kind != Kind::Branch);
        let is_its_own = |place: &usize| {
            kept[*place].kind == Kind::Open
                && (kept[*place].tokens[0] == "#") == (item.tokens[0] == "#")
        };
        match opening
            .filter(is_its_own)
            .filter(|_| item.kind == Kind::Close)
        {
            Some(place) => kept.truncate(place),
            None => kept.push(item),
        }
    }
    kept
}

fn header(
    subject: &Subject,
    old: &Entry,
    kept: &[&Item],
    renaming: &Renaming,
    test: &str,
) -> String {
    let mut code = String::new();
    for item in kept {
        // The comment that opens a file is about that file.
        let source = &subject.optimized[item.file];
        let opening = if offset_in(source, item.text) == 0 {
            c_source::header_end(item.text)
        } else {
            0
        };
        code += &renaming.apply(&item.text[opening..]);
        if !code.ends_with('\n') {
            code += "\n";
        }
    }
    // Its macros and options must not reach the rest of their file.
    if kept
        .iter()
        .any(|item| item.tokens.starts_with(&["#", "pragma", "GCC"]))
    {
        code = format!("#pragma GCC push_options\n{code}#pragma GCC pop_options\n");
    }
    let macros = Names::from_iter(
        kept.iter()
            .filter(|item| item.kind == Kind::Macro)
            .flat_map(|item| item.names.clone()),
    );
    let undefined: String = macros
        .iter()
        .map(|name| format!("#undef {}\n", renaming.apply(name)))
        .collect();
    let types = if old.function.template_parameters().is_empty() {
        ""
    } else {
        "#include <type_traits>\n"
    };
    format!(
        "// A faster `{}`. Include it only above that function, whose helpers it shares.\n#pragma \
         once\n#include <stdint.h>\n{types}\n{}\n{undefined}\n{test}",
        old.name(),
        code.trim_matches('\n')
    )
}

impl Renaming<'_> {
    fn apply(&self, code: &str) -> String {
        let all = Vec::from_iter(tokens::of(code, false).into_iter().map(|token| token.text));
        let mut renamed = code.to_owned();
        for (place, token) in all.iter().enumerate().rev() {
            let name = first_name(token);
            let is_foreign = matches!(
                all[..place],
                [.., "-", ">"] | [.., "std" | "cg" | "hone", ":", ":"]
            );
            if self.names.contains(name) && !is_foreign {
                renamed.insert_str(offset_in(code, token) + name.len(), &self.suffix);
            }
        }
        renamed
    }
}

/// The lines that open their function.
fn guard(
    subject: &Subject,
    old: &Entry,
    new: &Entry,
    renaming: &Renaming,
    test: &str,
) -> Result<String> {
    let is_c = subject.task.baseline.language()? == Language::C;
    let own = old.function.parameters();
    let mut arguments = Vec::new();
    for (passed, wanted) in new.passed.iter().zip(new.function.parameters()) {
        let given = old
            .passed
            .iter()
            .position(|other| other == passed)
            .map(|place| &own[place]);
        let kind = renaming.apply(&wanted.kind.join(" "));
        arguments.push(match given {
            // The judge passes untyped pointers.
            Some(given)
                if given.kind.contains(&"*")
                    && given.kind.join(" ") != kind
                    && !new.spelling.contains('<') =>
            {
                format!("({}){}", if is_c { "void *" } else { &kind }, given.name)
            }
            Some(given) => given.name.to_owned(),
            None if passed == "stream" => "0".to_owned(),
            None if passed.parse::<i64>().is_ok() => passed.clone(),
            None => {
                return Err(Error::input(format!(
                    "the kernel takes `{passed}`, which your function is not given"
                )));
            }
        });
    }
    if new.name() == "hone_launch" {
        return Err(Error::input("the kernel is called through `hone_launch`"));
    }
    let call = format!(
        "{}({})",
        renaming.apply(&new.spelling),
        arguments.join(", ")
    );
    let mut lines = match old.function.specifiers().ends_with(&["void"]) {
        true => vec![
            format!("if ({test}) {{"),
            format!("    {call};"),
            "    return;".into(),
            "}".into(),
        ],
        false => vec![format!("if ({test}) return {call};")],
    };
    let instance = instance_tests(old);
    if !instance.is_empty() {
        lines.iter_mut().for_each(|line| line.insert_str(0, "    "));
        lines.insert(0, format!("if constexpr ({}) {{", instance.join(" && ")));
        lines.push("}".into());
    }
    Ok(lines.iter().map(|line| format!("    {line}\n")).collect())
}

/// That a template's arguments are those that were judged.
fn instance_tests(old: &Entry) -> Vec<String> {
    let list = old
        .spelling
        .split_once('<')
        .and_then(|(_, list)| list.trim_end().strip_suffix('>'));
    let mut given = items(list.unwrap_or_default()).into_iter();
    let parameters = old.function.template_parameters().into_iter();
    let tests = parameters.map(|parameter| {
        let value = given
            .next()
            .map_or_else(|| parameter.default.join(" "), str::to_owned);
        match parameter.kind[..] {
            ["typename" | "class"] => format!("std::is_same<{}, {value}>::value", parameter.name),
            _ => format!("{} == ({value})", parameter.name),
        }
    });
    tests.collect()
}

/// The definition of the function `test`, which says whether a call is like those that were judged,
/// and its arguments.
fn test_of<'a>(
    subject: &Subject,
    old: &Entry<'a>,
    new: &Entry,
    test: &str,
) -> Result<(String, Vec<&'a str>)> {
    let task = subject.task;
    let mut declared = Vec::new();
    let mut names = Vec::new();
    let mut pointers = Vec::new();
    let mut scalars = Vec::new();
    for (passed, parameter) in old.passed.iter().zip(old.function.parameters()) {
        let arg = task.workloads[0]
            .args
            .iter()
            .find(|arg| arg.name == *passed);
        let kind = match arg.map(|arg| &arg.kind) {
            Some(ArgKind::Tensor(_)) => "const void *",
            _ if subject.winner.is_general()
                || ["stream", "workspace"].contains(&passed.as_str()) =>
            {
                continue;
            }
            Some(ArgKind::Scalar(Number::Real(_))) => "double ",
            _ => "int64_t ",
        };
        if kind.ends_with('*') {
            pointers.push(parameter.name);
        } else {
            scalars.push((parameter.name, passed.as_str()));
        }
        declared.push(format!("{kind}{}", parameter.name));
        names.push(parameter.name);
    }
    let mut regions = Vec::new();
    for workload in &task.workloads {
        let region = region(task, workload, &scalars)?;
        if !regions.contains(&region) {
            regions.push(region);
        }
    }
    let is_wide = task.target == Target::Cpu && !new.wide_accesses().is_empty();
    let alignment = if is_wide {
        MAX_ALIGNMENT
    } else {
        MIN_ALIGNMENT
    };
    let definition = format!(
        "// Whether a call is like those that were verified. Its tensors must be there, aligned \
         and distinct.\nstatic inline int {test}({}) {{\n    const void *tensors_[] = {{{}}};\n    \
         for (int i_ = 0; i_ < {}; i_++) {{\n        if (!tensors_[i_] || (uintptr_t)tensors_[i_] \
         % {alignment} != 0) return 0;\n        for (int j_ = 0; j_ < i_; j_++)\n            if \
         (tensors_[i_] == tensors_[j_]) return 0;\n    }}\n    return {};\n}}\n",
        declared.join(", "),
        pointers.join(", "),
        pointers.len(),
        if regions.len() == 1 {
            regions.concat()
        } else {
            format!("({})", regions.join(") ||\n           ("))
        },
    );
    Ok((definition, names))
}

/// `scalars` are the function's names for them, each with the task's.
fn region(task: &Task, workload: &Workload, scalars: &[(&str, &str)]) -> Result<String> {
    let meaning = |passed: &str| match task
        .params
        .iter()
        .find(|param| param.name == passed)
        .map(|param| &param.kind)
    {
        Some(ParamKind::Scalar(value)) => value.to_string(),
        _ => passed.to_owned(),
    };
    // A range holds only for a size that is passed once, and that no other scalar follows.
    let meanings = Vec::from_iter(scalars.iter().map(|(_, passed)| meaning(passed)));
    let is_free = |size: &str| {
        let follows = |meaning: &&String| {
            text::names_in(meaning).any(|name| name == size || workload.derived.contains_key(name))
        };
        meanings.iter().filter(follows).count() == 1
    };
    let mut tests = Vec::new();
    for ((name, passed), meaning) in scalars.iter().zip(&meanings) {
        if let Some(range) = task.ranges.get(meaning).filter(|_| is_free(meaning)) {
            tests.push(format!(
                "{name} >= {} && {name} <= {}",
                range.min.max(1),
                range.max
            ));
            if range.multiple_of > 1 {
                tests.push(format!("{name} % {} == 0", range.multiple_of));
            }
            continue;
        }
        let value = match workload
            .args
            .iter()
            .find(|arg| arg.name == *passed)
            .map(|arg| (&arg.kind, arg.dtype))
        {
            Some((ArgKind::Scalar(Number::Real(value)), Dtype::Fp32)) => {
                format!("{:?}f", *value as f32)
            }
            Some((ArgKind::Scalar(value), _)) => value.to_string(),
            _ => passed
                .parse::<hone_core::Expr>()?
                .integer(&workload.scope())?
                .to_string(),
        };
        tests.push(format!("{name} == {value}"));
    }
    Ok(if tests.is_empty() {
        "1".into()
    } else {
        tests.join(" && ")
    })
}
