//! The tools of a round, as models and MCP clients are told of them. The workbench carries them
//! out.

use hone_core::{Error, Result};
use serde_json::{Value, json};

pub struct Tool {
    pub name: &'static str,
    pub description: &'static str,
    /// Names and descriptions. Each is text.
    pub required: &'static [(&'static str, &'static str)],
    pub optional: &'static [(&'static str, &'static str)],
}

const PATH: (&str, &str) = ("path", "The file's name, as the brief shows it.");

impl Tool {
    pub const fn new(name: &'static str, description: &'static str) -> Self {
        Self {
            name,
            description,
            required: &[],
            optional: &[],
        }
    }

    pub fn schema(&self) -> Value {
        let all = self.required.iter().chain(self.optional);
        let properties = Value::from_iter(all.map(|(name, description)| {
            (
                *name,
                json!({ "type": "string", "description": description }),
            )
        }));
        json!({ "type": "object", "properties": properties, "required": Value::from_iter(self.required.iter().map(|(name, _)| *name)) })
    }
}

pub const TOOLS: &[Tool] = &[
    Tool {
        required: &[PATH],
        optional: &[(
            "attempt",
            "Read it as it was in this attempt: a number, or `best`.",
        )],
        ..Tool::new(
            "read_file",
            "Read one of the kernel's files, with your edits.",
        )
    },
    Tool {
        required: &[
            PATH,
            ("old", "Text that stands exactly once in the file."),
            ("new", "What to put in its place."),
        ],
        ..Tool::new("edit_file", "Replace one passage of a file.")
    },
    Tool {
        required: &[PATH, ("content", "All of its text.")],
        ..Tool::new("write_file", "Write a whole file, or add a header.")
    },
    Tool::new("build", "Compile the edited kernel, and run nothing."),
    Tool::new(
        "check",
        "Check that the edited kernel is correct, without timing it or using up an attempt.",
    ),
    Tool {
        required: &[(
            "hypothesis",
            "What this version leaves out, and what you expect to learn.",
        )],
        ..Tool::new(
            "probe",
            "Time the edited kernel without checking it. It is recorded, and never kept. Your \
             edits stay.",
        )
    },
    Tool::new(
        "tune",
        "Time a batch of settings of the edited kernel's knobs, and set them to the fastest.",
    ),
    Tool {
        optional: &[
            (
                "attempt",
                "Profile this attempt instead: a number, or `best`.",
            ),
            (
                "workload",
                "Its number, from 1. With none, the one that has most to gain.",
            ),
        ],
        ..Tool::new("profile", "Find what limits the edited kernel.")
    },
    Tool {
        required: &[("query", "Any words: a symptom, a technique, a name.")],
        optional: &[
            (
                "topic",
                "Only on this topic, such as normalization, matmul-gemm or attention.",
            ),
            ("repository", "Only of this repository, such as flashinfer."),
            ("architecture", "Only for this architecture, such as sm90."),
            ("dtype", "Only for this dtype, such as bf16."),
            (
                "kind",
                "Only of this kind: topic, manual, entry, pr, kernel-file, test, benchmark or \
                 lesson.",
            ),
        ],
        ..Tool::new(
            "search",
            "Search manuals, libraries' changes and kernel files, and the lessons of earlier runs.",
        )
    },
    Tool {
        required: &[("key", "As a search, the brief or a page gives it.")],
        optional: &[("from", "The character to go on from, in a long one.")],
        ..Tool::new(
            "read_source",
            "Read a page, or a change or a file with its code and its licence.",
        )
    },
    Tool {
        required: &[(
            "directions",
            "A list. Each line is a title and the gain that you predict, as in `- Keep the row in \
             registers (1.4x): why`.",
        )],
        ..Tool::new(
            "plan",
            "Add directions to the plan, for this round and later ones.",
        )
    },
    Tool {
        required: &[(
            "hypothesis",
            "What you changed, and why it should be faster.",
        )],
        optional: &[
            (
                "sources",
                "The keys of the sources that the idea came from, with commas.",
            ),
            (
                "copied",
                "The keys of those whose code you copied or adapted.",
            ),
        ],
        ..Tool::new(
            "submit",
            "Have the edited kernel built, checked and timed. Returns the verdict.",
        )
    },
];

/// A call's arguments.
#[derive(Clone, Copy)]
pub struct Input<'a>(pub &'a Value);

impl<'a> Input<'a> {
    pub fn text(self, name: &str) -> Result<&'a str> {
        self.0[name].as_str().ok_or_else(|| {
            Error::input(format!("`{name}` is missing")).hint("give it as text, in a JSON object")
        })
    }

    /// A number does for its text, and a list for its items with commas. Some models fill in what
    /// they mean to leave out with nothing.
    pub fn optional(self, name: &str) -> Option<String> {
        match &self.0[name] {
            Value::Null => None,
            Value::String(text) => Some(text.trim().to_owned()).filter(|text| !text.is_empty()),
            Value::Array(items) => Some(hone_core::text::join(
                items.iter().filter_map(Value::as_str),
                ",",
            ))
            .filter(|list| !list.is_empty()),
            other => Some(other.to_string()),
        }
    }
}

/// What a tool answers: for a person or a model, and for a program.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Said {
    pub text: String,
    pub json: Value,
}

impl Said {
    pub fn plain(text: impl Into<String>) -> Self {
        let text = text.into();
        Self {
            json: json!({ "text": text }),
            text,
        }
    }
}
