//! The function that the judge called, in the user's code or in the kernel.

use std::collections::BTreeSet;

use hone_core::header::{Header, bare_name};
use hone_core::{Candidate, Error, Result, Task};
use hone_syntax::c::{Function, ItemKind};

use super::unit::{Unit, UnitItem};
use crate::patch::constants::with_knob_values;
use crate::patch::file_path;

const LAUNCHER: &str = "hone_launch";
/// A token that contains one of these suggests an access that is wider than one element.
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

pub struct CEntry<'a> {
    pub unit: &'a Unit<'a>,
    pub item: &'a UnitItem<'a>,
    pub function: &'a Function<'a>,
    pub header: Header,
    /// Its name with namespaces and template arguments.
    pub qualified_name: String,
    /// What the judge passed it: names of the task's arguments, or expressions.
    pub arguments: Vec<String>,
}

impl<'a> CEntry<'a> {
    /// `unit` holds the code of `kernel`.
    pub fn find(task: &Task, kernel: &Candidate, unit: &'a Unit<'a>) -> Result<Self> {
        let header = kernel.header()?;
        let knobs = header.knobs.current().0;
        let name = match &header.entry {
            Some(name) => Some(name.clone()),
            None if header.declares_launch() => first_kernel(unit),
            None => default_host_function(task, unit)?,
        };
        let name = name.ok_or_else(|| Error::input("the entry was not found"))?;
        let (item, function) = unit.function(bare_name(&name)).ok_or_else(|| {
            Error::input(format!("`{}` is not one plain function", bare_name(&name)))
        })?;
        let mut arguments = Vec::new();
        if let Some(args) = &header.args {
            arguments.extend(
                args.iter()
                    .map(|arg| with_knob_values(&arg.to_string(), &knobs)),
            );
        } else {
            arguments.extend(task.params.iter().map(|param| param.name.clone()));
            if header.workspace.is_some() {
                arguments.push("workspace".to_owned());
            }
        }
        Ok(Self {
            unit,
            item,
            function,
            header,
            qualified_name: with_knob_values(&name, &knobs),
            arguments,
        })
    }

    pub fn name(&self) -> &'a str {
        self.item.names[0]
    }

    /// Whether it is a `hone_launch`, which takes all its arguments in one struct.
    pub fn is_launcher(&self) -> bool {
        self.name() == LAUNCHER
    }

    /// Whether it is an instance of a template that has parameters.
    pub fn is_template(&self) -> bool {
        !self.function.template_parameters.is_empty()
    }

    pub fn takes_stream(&self) -> bool {
        self.arguments.iter().any(|argument| argument == "stream")
    }

    /// Its tokens, and those of all that it uses.
    pub fn code(&self) -> Vec<&'a str> {
        self.unit.code_of(self.name())
    }

    /// The tokens which suggest that it needs aligned pointers.
    pub fn wide_accesses(&self) -> Vec<&'a str> {
        let mut tokens = self.code();
        tokens.retain(|token| WIDE_ACCESSES.iter().any(|sign| token.contains(sign)));
        tokens
    }

    /// Whether it tests if the pointer `name` is null, or equal to another.
    pub fn tests_pointer(&self, name: &str) -> bool {
        self.code().windows(3).any(|tokens| match *tokens {
            [tested, "=" | "!", "="] | [tested, "&", "&"] | [tested, "?", _] | [_, "!", tested] => {
                tested == name
            }
            ["if", "(", tested] | ["&", "&", tested] => tested == name,
            _ => false,
        })
    }

    /// The tokens after each `return`.
    pub fn return_values(&self) -> BTreeSet<&'a [&'a str]> {
        let statements = self.item.tokens.split(|token| *token == ";");
        statements
            .filter_map(|tokens| tokens.split(|token| *token == "return").nth(1))
            .collect()
    }
}

fn first_kernel(unit: &Unit) -> Option<String> {
    let mut items = unit.items.iter().filter(|it| it.kind != ItemKind::Macro);
    let kernel = items.find(|item| item.tokens.contains(&"__global__"))?;
    kernel.names.first().map(ToString::to_string)
}

/// The function that the judge calls when a header names none.
fn default_host_function(task: &Task, unit: &Unit) -> Result<Option<String>> {
    let names = [
        Some(LAUNCHER.to_owned()),
        task.baseline.header()?.entry,
        Some(file_path::stem(&task.baseline.main).to_owned()),
        Some(task.name.clone()),
    ];
    let mut names = names.into_iter().flatten();
    Ok(names.find(|name| unit.function(bare_name(name)).is_some()))
}
