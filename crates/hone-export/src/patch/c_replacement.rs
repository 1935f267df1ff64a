//! Whether a C, C++ or CUDA kernel may simply take the place of the user's, and what a patch needs
//! in either case.

use hone_core::header::{Header, bare_name};
use hone_core::{Candidate, Error, Files, Result, Target, text};

use super::c_source::{self, Item, Kind, Unit};
use super::constants::substituted;
use super::{Change, Subject, c_guard, split_path};

/// Flags that only steer the optimizer. The code is right without them.
const TUNING_FLAGS: [&str; 8] = [
    "-O",
    "-f",
    "-mtune",
    "-mprefer",
    "--use_fast_math",
    "-use_fast_math",
    "--maxrregcount",
    "-maxrregcount",
];
/// Parts of words that are signs of accesses wider than an element.
const WIDE_ACCESSES: [&str; 19] = [
    "float2",
    "float4",
    "double2",
    "int2",
    "int4",
    "long2",
    "half2",
    "bfloat162",
    "x128",
    "f128",
    "Packed",
    "reinterpret_cast",
    "vector_size",
    "aligned",
    "_load_",
    "_store_",
    "_stream_",
    "copy_16_bytes",
    "tile_map",
];

/// One side's function, and how the judge called it.
pub struct Entry<'a> {
    pub unit: &'a Unit<'a>,
    pub function: &'a Item<'a>,
    pub header: Header,
    /// With its namespaces and template arguments.
    pub spelling: String,
    /// Names of the task's arguments, or expressions.
    pub passed: Vec<String>,
}

impl<'a> Entry<'a> {
    fn of(subject: &Subject, kernel: &Candidate, unit: &'a Unit<'a>) -> Result<Self> {
        let task = subject.task;
        let header = kernel.header()?;
        let knobs = header.knobs.current().0;
        let unnamed = if header.declares_launch() {
            unit.items
                .iter()
                .find(|item| item.specifiers().contains(&"__global__"))
                .and_then(|item| item.names.first())
                .map(ToString::to_string)
        } else {
            let stem = split_path(&task.baseline.main).1.to_owned();
            let usual = [
                Some("hone_launch".to_owned()),
                task.baseline.header()?.entry,
                Some(stem),
                Some(task.name.clone()),
            ];
            usual
                .into_iter()
                .flatten()
                .find(|name| unit.function(bare_name(name)).is_ok())
        };
        let spelling = header
            .entry
            .clone()
            .or(unnamed)
            .ok_or_else(|| Error::input("the entry was not found"))?;
        let passed = match &header.args {
            Some(args) => args
                .iter()
                .map(|arg| substituted(&arg.to_string(), &knobs))
                .collect(),
            None => {
                let workspace = header.workspace.as_ref().map(|_| "workspace".to_owned());
                task.params
                    .iter()
                    .map(|param| param.name.clone())
                    .chain(workspace)
                    .collect()
            }
        };
        let function = unit.function(bare_name(&spelling))?;
        Ok(Self {
            unit,
            function,
            header,
            spelling: substituted(&spelling, &knobs),
            passed,
        })
    }

    pub fn name(&self) -> &'a str {
        self.function.names[0]
    }

    /// Words that show it to need aligned pointers.
    pub fn wide_accesses(&self) -> Vec<&'a str> {
        let mut code = self.unit.code_of(self.name());
        code.retain(|token| WIDE_ACCESSES.iter().any(|sign| token.contains(sign)));
        code
    }

    /// Whether it asks if a pointer is null, or equal to another.
    fn tests_pointer(&self, name: &str) -> bool {
        self.unit
            .code_of(self.name())
            .windows(3)
            .any(|tokens| match *tokens {
                [tested, "=" | "!", "="]
                | [tested, "&", "&"]
                | [tested, "?", _]
                | [_, "!", tested] => tested == name,
                ["if", "(", tested] | ["&", "&", tested] => tested == name,
                _ => false,
            })
    }

    fn returned(&self) -> Vec<&'a [&'a str]> {
        let statements = self.function.tokens.split(|token| *token == ";");
        let mut values = Vec::from_iter(
            statements.filter_map(|tokens| tokens.split(|token| *token == "return").nth(1)),
        );
        values.sort();
        values.dedup();
        values
    }
}

pub fn change(subject: &Subject) -> Result<Change> {
    let Subject { task, winner, .. } = subject;
    let old_unit = Unit::read(&subject.original, &task.baseline.main)?;
    let new_unit = Unit::read(&subject.optimized, &task.baseline.main)?;
    let old = Entry::of(subject, &task.baseline, &old_unit)?;
    let new = Entry::of(subject, winner.kernel, &new_unit)?;
    if !task.launches_like_baseline(winner.kernel, winner.device.sm_count) {
        return Err(Error::input(
            "the kernel needs another launch or workspace than your own caller gives it",
        ));
    }
    let flags = Vec::from_iter(
        new.header
            .flags
            .iter()
            .filter(|flag| !old.header.flags.contains(flag)),
    );
    let is_tuning = |flag: &str| {
        TUNING_FLAGS.iter().any(|start| flag.starts_with(start)) && !flag.contains("openmp")
    };
    if let Some(flag) = flags.iter().find(|flag| !is_tuning(flag)) {
        return Err(Error::input(format!(
            "the kernel is built with `{flag}`, and your own build is not"
        )));
    }
    let setup = |entry: &Entry| {
        entry
            .header
            .setup
            .as_deref()
            .map(|name| entry.unit.code_of(bare_name(name)).join(" "))
    };
    if new.header.setup.is_some() && setup(&new) != setup(&old) {
        return Err(Error::input(
            "the kernel needs another `setup` than your own program gives it",
        ));
    }
    if old.name() != "hone_launch" {
        if old.function.parameters().len() != old.passed.len() {
            return Err(Error::input(format!(
                "`{}` has parameters that the task does not give",
                old.name()
            )));
        }
        let returns_value = !old.function.specifiers().ends_with(&["void"]);
        if returns_value && old.returned() != new.returned() {
            return Err(Error::input(format!(
                "what `{}` returns has changed, and is not judged",
                old.name()
            )));
        }
    }
    let mut change = match obstacle(subject, &old, &new) {
        None => replacing(subject, &old),
        Some(why) if old.header.declares_launch() || old.name() == "hone_launch" => {
            return Err(Error::input(format!(
                "{why}, and only a plain host function can be given a guard"
            )));
        }
        Some(why) => c_guard::change(subject, &old, &new, &why)?,
    };
    let built_for = match task.target {
        Target::Cpu => "-march=native".to_owned(),
        Target::Cuda => format!("-arch={}", winner.device.architecture),
    };
    let flags = text::join([&built_for].into_iter().chain(&new.header.flags), " ");
    change
        .caveats
        .push(format!("It was built with `-O3 {flags}`."));
    add_primitives(&mut change.files, winner.kernel);
    Ok(change)
}

/// Why the kernel cannot simply replace the user's code, if it cannot.
fn obstacle(subject: &Subject, old: &Entry, new: &Entry) -> Option<String> {
    if !subject.winner.is_general() {
        return Some("the kernel was not shown to be right at other sizes and scalars".into());
    }
    if old.spelling != new.spelling
        || old.passed != new.passed
        || !has_same_signature(old.function, new.function)
    {
        return Some("the kernel is called otherwise than yours".into());
    }
    let is_host_function = !old.header.declares_launch();
    let is_unchanged = old.unit.code_of(old.name()) == new.unit.code_of(new.name());
    if !old.function.template_parameters().is_empty() && !is_unchanged {
        return Some("only one instance of the template was judged".into());
    }
    let pointers = old
        .function
        .parameters()
        .into_iter()
        .filter(|parameter| parameter.kind.contains(&"*"));
    let mut optional = pointers.filter(|pointer| old.tests_pointer(pointer.name));
    if let Some(pointer) =
        optional.find(|pointer| is_host_function || !new.tests_pointer(pointer.name))
    {
        return Some(format!("a null `{}` was not judged", pointer.name));
    }
    let known = old.wide_accesses();
    if is_host_function && new.wide_accesses().iter().any(|word| !known.contains(word)) {
        return Some("the kernel may need aligned pointers".into());
    }
    harm_to_others(subject, old, new)
}

fn has_same_signature(old: &Item, new: &Item) -> bool {
    let types = |item: &Item| {
        let parameters = item
            .template_parameters()
            .into_iter()
            .chain(item.parameters());
        Vec::from_iter(
            parameters.map(|parameter| [parameter.kind, parameter.default].concat().join(" ")),
        )
    };
    old.specifiers() == new.specifiers() && types(old) == types(new)
}

/// Only the entry was judged, so all else in their files must do as it did.
fn harm_to_others(subject: &Subject, old: &Entry, new: &Entry) -> Option<String> {
    let own = old.unit.reached_from([old.name()], None);
    let others = old
        .unit
        .items
        .iter()
        .filter(|item| !item.names.iter().any(|name| own.contains(name)));
    let shared = old
        .unit
        .reached_from(others.flat_map(Item::uses), Some(old.name()));
    let is_changed = |name: &&str| *name != old.name() && !old.unit.agrees_on(new.unit, name);
    for name in old.unit.names().into_iter().filter(is_changed) {
        if shared.contains(name) || name == "operator" {
            return Some(format!(
                "it changes `{name}`, which is not the entry's alone"
            ));
        }
        // Files that the task does not have may use it.
        let is_exported = |item: &Item| {
            let is_local = item
                .specifiers()
                .iter()
                .any(|word| ["static", "__global__", "__device__"].contains(word));
            item.kind == Kind::Function && !is_local
        };
        let is_in_header = old
            .unit
            .named(name)
            .any(|item| item.file != subject.task.baseline.main);
        let keeps_its_form = match (old.unit.function(name), new.unit.function(name)) {
            (Ok(before), Ok(after)) => has_same_signature(before, after),
            _ => new.unit.named(name).next().is_some(),
        };
        if old.unit.named(name).any(is_exported) || (is_in_header && !keeps_its_form) {
            return Some(format!("it changes `{name}`, which other files may use"));
        }
    }
    let is_dropped = |item: &&Item| {
        item.names.is_empty()
            && !item.is_structure()
            && new.unit.items.iter().all(|kept| kept.tokens != item.tokens)
    };
    let has_others = old.unit.names().iter().any(|name| !own.contains(name));
    let dropped = old
        .unit
        .items
        .iter()
        .find(is_dropped)
        .filter(|_| has_others);
    dropped.map(|item| {
        format!(
            "it drops `{}`, which the rest of the file may need",
            text::gist(&item.tokens.join(" "), 60)
        )
    })
}

fn replacing(subject: &Subject, old: &Entry) -> Change {
    let mut files = subject.optimized.clone();
    let mut caveats = Vec::new();
    for (path, source) in &mut files {
        let Some(before) = subject
            .original
            .get(path)
            .filter(|before| *before != source)
        else {
            continue;
        };
        if c_source::licence_of(source).is_empty() {
            source.insert_str(0, c_source::licence_of(before));
        }
        if *path != subject.task.baseline.main {
            caveats.push(format!(
                "`{path}` changes, and was judged only through `{}`.",
                old.name()
            ));
        }
    }
    caveats.push("It was judged on aligned tensors that do not overlap.".into());
    let reach = format!(
        "It replaces `{}`. It was right wherever the old code was, at other sizes and scalars \
         than the task's too.",
        old.name()
    );
    Change {
        files,
        reach,
        caveats,
    }
}

/// The headers that the kernel takes from `<hone/…>` go beside the files that include them.
fn add_primitives(files: &mut Files, kernel: &Candidate) {
    let primitives = Files::from_iter(
        hone_build::primitives_needed_by(kernel).map(|(path, text)| (path, text.into())),
    );
    let mut wanted = Vec::new();
    for (path, source) in files.iter_mut() {
        for name in primitives.keys() {
            *source = source.replace(&format!("<{name}>"), &format!("\"{name}\""));
            if source.contains(&format!("\"{name}\"")) {
                wanted.push((split_path(path).0.to_owned(), name));
            }
        }
    }
    while let Some((folder, name)) = wanted.pop() {
        let source = &primitives[name];
        if files
            .insert(format!("{folder}{name}"), source.clone())
            .is_none()
        {
            let is_included = |other: &&String| {
                source.contains(&format!("\"{}\"", other.trim_start_matches("hone/")))
            };
            wanted.extend(
                primitives
                    .keys()
                    .filter(is_included)
                    .map(|other| (folder.clone(), other)),
            );
        }
    }
}
