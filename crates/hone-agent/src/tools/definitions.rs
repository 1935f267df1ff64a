//! The tools of a round, as they are described to models and MCP clients.

use hone_llm::Tool;

const PATH: (&str, &str) = ("path", "The file's name, as the brief shows it.");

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
            ("old", "Text that occurs exactly once in the file."),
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
            "Time the edited kernel without checking its outputs, to see what a part costs. It \
             can never become the best. Your edits stay.",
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
                "The workload's number, from 1. By default, the one with most to gain.",
            ),
        ],
        ..Tool::new(
            "profile",
            "Profile the edited kernel, and name its bottleneck.",
        )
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
            "Search manuals, libraries' pull requests and kernels, and notes from earlier runs.",
        )
    },
    Tool {
        required: &[(
            "key",
            "The source's key, from a search result, the brief or a page.",
        )],
        optional: &[(
            "from",
            "The character offset to continue from, in a long source.",
        )],
        ..Tool::new(
            "read_source",
            "Read a page, or a pull request or file with its code and its licence.",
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
                "The keys of the sources that the idea came from, separated by commas.",
            ),
            (
                "copied",
                "The keys of the sources whose code you copied or adapted.",
            ),
        ],
        ..Tool::new(
            "submit",
            "Have the edited kernel built, checked and timed. Returns the verdict.",
        )
    },
];
