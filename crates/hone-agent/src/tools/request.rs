//! What a proposer asks for. A tool call's name and JSON become these types as soon as they arrive,
//! and the command line builds them directly.

use hone_core::{Candidate, Error, Result, text};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::arguments::Arguments;
use super::definitions::TOOLS;

/// One step of a run that is driven from outside, by commands or over MCP.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Step {
    /// Begin a round, and get its brief.
    Next {
        /// The attempt to begin from, in place of the best.
        from: Option<u32>,
        via: Via,
    },
    Tool {
        request: ToolRequest,
        /// A kernel to use in place of the one in the folder, as with `hone submit FILE`.
        kernel: Option<Candidate>,
    },
    Finish,
}

/// How a proposer works on the kernel, which decides what its instructions say.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Via {
    /// It calls our tools through its model API.
    Tools,
    /// Each of its replies holds a whole file.
    Prose,
    /// It edits a folder, and calls our tools over MCP.
    Mcp,
    /// It edits a folder, and runs our commands.
    Shell,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToolRequest {
    ReadFile {
        path: String,
        version: VersionName,
    },
    WriteFile {
        path: String,
        content: String,
    },
    EditFile {
        path: String,
        old: String,
        new: String,
    },
    Build,
    Check,
    Tune,
    Profile {
        version: VersionName,
        /// With none, the run's setting applies.
        counters: Option<bool>,
        /// The workload's number from 1, as it was typed.
        workload: Option<String>,
    },
    Plan {
        directions: String,
    },
    Search(SearchQuery),
    ReadSource(SourceQuery),
    Submit(Submission),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum VersionName {
    /// The kernel with the proposer's edits.
    Draft,
    Best,
    /// Attempt 0 is the baseline.
    Attempt(u32),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Submission {
    pub hypothesis: String,
    /// A probe is timed unchecked, and never promoted.
    pub is_probe: bool,
    /// The keys of the sources that the idea came from, separated by commas or spaces.
    pub sources: String,
    /// The keys of the sources whose code it has.
    pub copied: String,
}

/// An entry must match one word of each filter that has any.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SearchQuery {
    pub words: String,
    pub limit: Option<usize>,
    pub topics: Vec<String>,
    pub repositories: Vec<String>,
    pub architectures: Vec<String>,
    pub dtypes: Vec<String>,
    pub kinds: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceQuery {
    pub key: String,
    /// With none, the notes come with the code if that can be fetched.
    pub part: Option<SourcePart>,
    /// The character to begin at.
    pub from: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SourcePart {
    Notes,
    Code,
}

impl Step {
    /// The step that an MCP client's tool call asks for.
    pub fn parse(tool: &str, input: &Value) -> Result<Self> {
        Ok(match tool {
            "next" => Self::Next {
                from: attempt_to_begin_from(Arguments(input))?,
                via: Via::Mcp,
            },
            "finish" => Self::Finish,
            _ => Self::Tool {
                kernel: given_kernel(input)?,
                request: ToolRequest::parse(tool, input)?,
            },
        })
    }
}

impl From<ToolRequest> for Step {
    fn from(request: ToolRequest) -> Self {
        Self::Tool {
            request,
            kernel: None,
        }
    }
}

impl ToolRequest {
    pub fn parse(tool: &str, input: &Value) -> Result<Self> {
        let arguments = Arguments(input);
        Ok(match tool {
            "read_file" => Self::ReadFile {
                version: VersionName::parse(arguments)?,
                path: arguments.required("path")?,
            },
            "write_file" => Self::WriteFile {
                path: arguments.required("path")?,
                content: arguments.required("content")?,
            },
            "edit_file" => Self::EditFile {
                path: arguments.required("path")?,
                old: arguments.required("old")?,
                new: arguments.required("new")?,
            },
            "build" => Self::Build,
            "check" => Self::Check,
            "tune" => Self::Tune,
            "profile" => Self::Profile {
                version: VersionName::parse(arguments)?,
                counters: input["counters"].as_bool(),
                workload: arguments.optional("workload"),
            },
            "plan" => Self::Plan {
                directions: arguments.required("directions")?,
            },
            "search" => Self::Search(SearchQuery::parse(arguments)?),
            "read_source" => Self::ReadSource(SourceQuery::parse(arguments)?),
            "probe" | "submit" => Self::Submit(Submission {
                hypothesis: arguments.required("hypothesis")?,
                is_probe: tool == "probe",
                sources: arguments.optional("sources").unwrap_or_default(),
                copied: arguments.optional("copied").unwrap_or_default(),
            }),
            _ => {
                let known = TOOLS.iter().map(|tool| tool.name);
                return Err(text::unknown("tool", tool, known));
            }
        })
    }

    /// Whether it can be carried out only on a draft that holds a whole kernel.
    pub(crate) fn needs_draft(&self) -> bool {
        match self {
            Self::ReadFile { version, .. } | Self::Profile { version, .. } => {
                *version == VersionName::Draft
            }
            Self::EditFile { .. } | Self::Build | Self::Check | Self::Tune | Self::Submit(_) => {
                true
            }
            Self::WriteFile { .. } | Self::Plan { .. } | Self::Search(_) | Self::ReadSource(_) => {
                false
            }
        }
    }
}

impl VersionName {
    fn parse(arguments: Arguments) -> Result<Self> {
        match arguments.optional("attempt").as_deref() {
            None => Ok(Self::Draft),
            Some("best") => Ok(Self::Best),
            Some(number) => number.parse().map(Self::Attempt).map_err(|_| {
                no_such_attempt(text::clip(number, 20)).hint("give its number, or `best`")
            }),
        }
    }
}

impl Submission {
    /// A submission that cites no sources.
    pub(crate) fn new(hypothesis: &str) -> Self {
        Self {
            hypothesis: hypothesis.into(),
            ..Self::default()
        }
    }
}

impl SearchQuery {
    fn parse(arguments: Arguments) -> Result<Self> {
        Ok(Self {
            words: arguments.required("query")?,
            limit: arguments.number("limit")?,
            topics: arguments.list("topic"),
            repositories: arguments.list("repository"),
            architectures: arguments.list("architecture"),
            dtypes: arguments.list("dtype"),
            kinds: arguments.list("kind"),
        })
    }
}

impl SourceQuery {
    fn parse(arguments: Arguments) -> Result<Self> {
        let part = arguments.optional("part").map(|part| match part.as_str() {
            "code" => SourcePart::Code,
            _ => SourcePart::Notes,
        });
        Ok(Self {
            key: arguments.required("key")?,
            part,
            from: arguments.number("from")?.unwrap_or(0),
        })
    }
}

pub(crate) fn no_such_attempt(number: impl std::fmt::Display) -> Error {
    Error::input(format!("there is no attempt {number}")).hint("`hone ledger attempts` lists them")
}

fn attempt_to_begin_from(arguments: Arguments) -> Result<Option<u32>> {
    let parse = |number: String| number.parse().map_err(|_| no_such_attempt(number));
    arguments.optional("from").map(parse).transpose()
}

fn given_kernel(input: &Value) -> Result<Option<Candidate>> {
    serde_json::from_value(input["kernel"].clone()).map_err(|error| {
        Error::input(error)
            .at("`kernel`")
            .hint("leave it out, and edit the files")
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_tool_parses_with_its_required_arguments_and_not_without_one() {
        for tool in TOOLS {
            let all = Value::from_iter(tool.required.iter().map(|(name, _)| (*name, "x")));
            assert!(ToolRequest::parse(tool.name, &all).is_ok(), "{}", tool.name);
            for (name, _) in tool.required {
                let mut input = all.clone();
                input[name] = Value::Null;
                let error = ToolRequest::parse(tool.name, &input).unwrap_err();
                assert_eq!(error.message, format!("`{name}` is missing"));
            }
        }
    }

    #[test]
    fn an_attempt_may_be_a_number_a_word_or_left_empty() {
        let version = |attempt| VersionName::parse(Arguments(&json!({ "attempt": attempt })));
        assert_eq!(version(json!(3)), Ok(VersionName::Attempt(3)));
        assert_eq!(version(json!(" best ")), Ok(VersionName::Best));
        assert_eq!(version(json!("")), Ok(VersionName::Draft));
        let error = version(json!(-1)).unwrap_err();
        assert_eq!(error.message, "there is no attempt -1");
    }

    #[test]
    fn sources_may_come_as_a_list() {
        let input = json!({ "hypothesis": "h", "sources": ["a/b#1", "c/d#2"] });
        let probe = Submission {
            is_probe: true,
            sources: "a/b#1,c/d#2".into(),
            ..Submission::new("h")
        };
        let parsed = Step::parse("probe", &input);
        assert_eq!(parsed, Ok(ToolRequest::Submit(probe).into()));
    }
}
