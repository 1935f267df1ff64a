//! Telling from its paths and its diff whether a change is worth a kernel engineer's reading, and
//! what it is about.
//!
//! Most changes that make a kernel faster do not say so in their subject, so the diff decides. But
//! fixes and refactorings usually do say what they are.

pub(crate) mod git;
mod mechanisms;
mod purpose;
mod symbols;

use std::collections::HashMap;

use hone_core::text::names_in;

use self::purpose::Purpose;
pub use self::symbols::defined_in;
use crate::catalog::{BUILT_IN, Repository, own_name};
use crate::vocabulary::{ARCHITECTURE, DTYPE, TOPIC, TermSet};
use crate::{Entry, Key, Kind};

/// It goes up when the filter changes, so that histories are mined again.
pub(crate) const EDITION: u32 = 2;
pub(crate) const MAX_PATHS: usize = 12;
const MAX_SYMBOLS: usize = 8;
const MAX_COMMENTS: usize = 1500;
const LINES_PER_MENTION: usize = 10;
const ENOUGH_MENTIONS: usize = 6;

const DEVICE_ONLY: [&str; 3] = ["cu", "cuh", "ptx"];
const SOURCES: [&str; 11] = [
    "h", "hh", "hpp", "hxx", "inl", "c", "cc", "cpp", "py", "jinja", "rs",
];
const SKIPPED_FOLDERS: [&str; 7] = [
    "3rdparty",
    "third_party",
    "thirdparty",
    "external",
    "vendor",
    "docs",
    "doc",
];
/// Triton keeps its own back end among the third parties.
const TRITONS_NVIDIA: &str = "third_party/nvidia/";
const OTHER_VENDORS: [&str; 15] = [
    "rocm", "hip", "amd", "aiter", "ck", "cpu", "xpu", "npu", "ascend", "metal", "mps", "musa",
    "sycl", "tpu", "webgpu",
];

/// One file's part of a change.
pub struct FileChange {
    pub path: String,
    /// In the unified format.
    pub patch: String,
    /// Whether the file has device code, in the patch or not.
    pub has_device_code: bool,
}

/// As GitHub's API lists a pull request's.
#[derive(serde::Deserialize)]
pub struct ListedFile {
    filename: String,
    patch: Option<String>,
}

impl From<ListedFile> for FileChange {
    fn from(file: ListedFile) -> Self {
        Self::new(&file.filename, &file.patch.unwrap_or_default())
    }
}

impl FileChange {
    pub fn new(path: &str, patch: &str) -> Self {
        Self {
            path: path.into(),
            patch: patch.into(),
            has_device_code: mechanisms::is_device_code(patch),
        }
    }

    pub fn all_in(diff: &str) -> Vec<Self> {
        let of_part = |part: &str| {
            let path = part
                .lines()
                .next()?
                .rsplit_once(" b/")?
                .1
                .trim_end_matches('"');
            Some(Self::new(
                path,
                &format!("diff --git {}\n", part.trim_end_matches('\n')),
            ))
        };
        format!("\n{diff}")
            .split("\ndiff --git ")
            .skip(1)
            .filter_map(of_part)
            .collect()
    }

    /// The lines of code that it adds, as 1, and removes, as -1.
    fn lines(&self) -> impl Iterator<Item = (&str, i32)> {
        let hunks = self
            .patch
            .lines()
            .skip_while(|line| !line.starts_with("@@"));
        let changed = hunks.filter_map(|line| {
            line.strip_prefix('+')
                .zip(Some(1))
                .or(line.strip_prefix('-').zip(Some(-1)))
        });
        let idle = ["//", "/*", "* ", "*/", "# ", "#include", "import ", "from "];
        let is_code = move |line: &str| {
            !idle.iter().any(|start| line.starts_with(start)) && !is_sentence(line)
        };
        changed
            .map(|(line, sign)| (line.trim(), sign))
            .filter(move |(line, _)| is_code(line))
    }
}

/// Whether a line reads as prose, as in a docstring.
fn is_sentence(line: &str) -> bool {
    let is_plain = |word: &&str| word.bytes().all(|letter| letter.is_ascii_alphabetic());
    !line.contains(['=', ';', '{']) && line.split(' ').filter(is_plain).count() >= 5
}

/// Tells a kernel's source, a test and a benchmark apart by the path. Files of any other sort,
/// vendored code and code for other vendors' devices have no kind.
pub fn kind_of_file(path: &str) -> Option<Kind> {
    let (_, extension) = path.rsplit_once('.')?;
    let path = path.to_lowercase();
    let has_word = |words: &[&str]| {
        path.split(['/', '_', '-', '.'])
            .any(|word| words.contains(&word))
    };
    let is_source = DEVICE_ONLY.contains(&extension) || SOURCES.contains(&extension);
    let is_skipped = path
        .split('/')
        .any(|folder| SKIPPED_FOLDERS.contains(&folder))
        && !path.starts_with(TRITONS_NVIDIA);
    if !is_source || is_skipped || has_word(&OTHER_VENDORS) {
        None
    } else if has_word(&["bench", "benchmark", "benchmarks", "microbenchmarks"]) {
        Some(Kind::Benchmark)
    } else if has_word(&["test", "tests", "testing", "unittest", "conftest"]) {
        Some(Kind::Test)
    } else {
        Some(Kind::KernelFile)
    }
}

/// Selects the changes and files of one repository that are about kernels.
pub struct KernelFilter<'a> {
    repository: &'a str,
    listed: Option<&'static Repository>,
}

impl<'a> KernelFilter<'a> {
    pub fn new(repository: &'a str) -> Self {
        Self {
            repository,
            listed: BUILT_IN.repository(repository),
        }
    }

    fn kind(&self, path: &str) -> Option<Kind> {
        let only = self.listed.map_or(&[][..], |listed| &listed.only);
        kind_of_file(path)
            .filter(|_| only.is_empty() || only.iter().any(|start| path.starts_with(start)))
    }

    fn is_kernel(&self, path: &str, has_device_code: bool) -> bool {
        let is_listed = self
            .listed
            .iter()
            .flat_map(|listed| &listed.kernel_paths)
            .any(|start| path.starts_with(start));
        let is_device_only = path
            .rsplit('.')
            .next()
            .is_some_and(|extension| DEVICE_ONLY.contains(&extension));
        self.kind(path) == Some(Kind::KernelFile)
            && (is_device_only || has_device_code || is_listed)
    }

    /// The facts of a change, if it is to a kernel for an NVIDIA GPU, is more than a move or a new
    /// layout of the text, and has something to teach about a mechanism of speed.
    pub fn change(
        &self,
        key: &Key,
        kind: Kind,
        subject: &str,
        files: &[FileChange],
    ) -> Option<Entry> {
        let kernels = files
            .iter()
            .filter(|file| self.is_kernel(&file.path, file.has_device_code));
        let kernels = Vec::from_iter(kernels.map(|file| (file, Vec::from_iter(file.lines()))));
        // What is added as often as it is removed has only moved, or been wrapped anew.
        let mut by_line = HashMap::<&str, i32>::new();
        let mut by_name = HashMap::<&str, i32>::new();
        for (line, sign) in kernels.iter().flat_map(|(_, lines)| lines) {
            *by_line.entry(line).or_default() += sign;
        }
        by_line.retain(|_, count| *count != 0);
        for (line, count) in &by_line {
            for name in names_in(line) {
                *by_name.entry(name).or_default() += count;
            }
        }
        let is_real = |line: &&str| {
            by_line.contains_key(line) && names_in(line).any(|name| by_name[name] != 0)
        };
        let real = |lines: Vec<(&str, i32)>| {
            hone_core::text::join(
                lines.into_iter().map(|(line, _)| line).filter(is_real),
                "\n",
            )
        };
        let mut changed = Vec::from_iter(
            kernels
                .into_iter()
                .map(|(file, lines)| (file, real(lines)))
                .filter(|(_, lines)| !lines.is_empty()),
        );
        // The file that most of the mechanisms are in comes first.
        changed.sort_by_cached_key(|(file, lines)| {
            std::cmp::Reverse((
                mechanisms::seen_in(lines).len(),
                file.has_device_code,
                lines.len(),
            ))
        });
        let all = String::from_iter(changed.iter().flat_map(|(_, lines)| [lines, "\n"]));
        let mechanisms = Some(taught(subject, &by_line, &all)).filter(|it| !it.is_empty())?;
        let symbols = first_distinct(
            changed
                .iter()
                .flat_map(|(file, _)| symbols::touched_by(&file.patch)),
        );
        let paths = changed
            .iter()
            .map(|(file, _)| file.path.clone())
            .take(MAX_PATHS)
            .collect();
        let entry = Entry {
            mechanisms,
            paths,
            symbols,
            ..Entry::new(key, kind)
        };
        Some(labelled(entry, &all))
    }

    /// The facts of a file that is a kernel's, a test or a benchmark.
    fn file(&self, path: &str, source: &str) -> Option<Entry> {
        let kind = self.kind(path)?;
        let mechanisms = mechanisms::seen_in(source);
        if kind == Kind::KernelFile
            && (mechanisms.is_empty() || !self.is_kernel(path, mechanisms::is_device_code(source)))
        {
            return None;
        }
        let comments = crate::licence::after_header(source)
            .lines()
            .filter_map(|line| {
                ["///", "//", "# ", "* "]
                    .iter()
                    .find_map(|mark| line.trim_start().strip_prefix(mark))
                    .map(str::trim)
            });
        let comments = hone_core::text::join(
            comments.filter(|comment| comment.contains(char::is_alphabetic)),
            "\n",
        );
        let entry = Entry {
            title: path.into(),
            paths: vec![path.into()],
            symbols: first_distinct(defined_in(source)),
            mechanisms,
            text: hone_core::text::clip(&comments, MAX_COMMENTS).into_owned(),
            ..Entry::new(&Key::File(self.repository.into(), path.into()), kind)
        };
        Some(labelled(entry, source))
            .filter(|entry| kind == Kind::KernelFile || !entry.topics.is_empty())
    }
}

/// The mechanisms that a reader can learn from a change. `net` holds how often each line is added,
/// less how often it is removed, and `changed` the lines that have not only moved.
fn taught(subject: &str, net: &HashMap<&str, i32>, changed: &str) -> Vec<String> {
    let lines = || net.iter().map(|(line, count)| (*line, *count));
    let of_kernels = lines().filter(|(line, _)| symbols::marks_a_kernel(line));
    let kernels_added: i32 = of_kernels.map(|(_, count)| count).sum();
    let gained = mechanisms::gained_by(lines(), 1);
    match Purpose::of(subject) {
        // New tile sizes, or a barrier less, gain no mechanism.
        Purpose::Speed if gained.is_empty() => mechanisms::seen_in(changed),
        Purpose::Speed => gained,
        _ if kernels_added > 0 => gained,
        Purpose::Upkeep => Vec::new(),
        // A long change mentions anything once or twice in passing.
        Purpose::Unstated => {
            let min_gain = net
                .len()
                .div_ceil(LINES_PER_MENTION)
                .clamp(1, ENOUGH_MENTIONS);
            mechanisms::gained_by(lines(), min_gain as i32)
        }
    }
}

/// Topics come from names alone, since code mentions much in passing.
fn labelled(entry: Entry, code: &str) -> Entry {
    const MAX_LOOKED_AT: usize = 20_000;
    let paths = entry.paths.iter().take(2);
    let symbols = entry.symbols.iter().take(2);
    let names = hone_core::text::join(paths.chain(symbols), "\n");
    let code = hone_core::text::clip(code, MAX_LOOKED_AT);
    let term_set = TermSet::in_text(&format!("{}\n{code}", entry.paths.join("\n")));
    let mut topics = TOPIC.found(&TermSet::in_text(&names));
    // All of DeepGEMM is about GEMM, whatever its files are called.
    if let Some(repository) = entry
        .repository
        .as_ref()
        .filter(|_| topics.iter().all(|it| it == "backward"))
    {
        topics.splice(..0, TOPIC.found(&TermSet::in_text(own_name(repository))));
    }
    Entry {
        topics,
        architectures: ARCHITECTURE.found(&term_set),
        dtypes: DTYPE.found(&term_set),
        ..entry
    }
}

fn first_distinct<'s>(symbols: impl IntoIterator<Item = &'s str>) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    symbols
        .into_iter()
        .filter(|symbol| seen.insert(*symbol))
        .take(MAX_SYMBOLS)
        .map(str::to_owned)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filtered(path: &str, lines: &str) -> Option<Entry> {
        titled("Change it", path, lines)
    }

    fn titled(subject: &str, path: &str, lines: &str) -> Option<Entry> {
        let diff = format!(
            "diff --git a/{path} b/{path}\n--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@ __global__ \
             void rms_norm(float *x) {{\n{lines}\n"
        );
        let files = FileChange::all_in(&diff);
        KernelFilter::new("a/b").change(&Key::parse("a/b#1"), Kind::Pr, subject, &files)
    }

    #[test]
    fn a_change_is_kept_only_if_it_can_teach_something() {
        let gains = "+  sum += __shfl_xor_sync(~0u, sum, 1);";
        let retunes = "-  int block_m = 64;\n+  int block_m = 128;";
        let new_kernel = "+__global__ void sum(float *x) {\n+  __shared__ float tile[32];";
        let filler = String::from_iter((0..30).map(|line| format!("\n+  int a{line} = 0;")));
        let in_passing = &format!("{gains}{filler}")[..];
        for (subject, lines, is_kept) in [
            ("Handle long rows", in_passing, false),
            ("Handle long rows", gains, true),
            ("[Bugfix] Handle long rows", gains, false),
            ("Refactor the norms", new_kernel, true),
            ("Handle long rows", retunes, false),
            ("Fix a performance regression", retunes, true),
        ] {
            let kept = titled(subject, "src/k.cu", lines);
            assert_eq!(kept.is_some(), is_kept, "{subject}: {lines}");
        }
    }

    #[test]
    fn each_part_of_the_filter_can_turn_a_change_away() {
        let shuffle = "-  sum = tile[0];\n+  sum += __shfl_xor_sync(~0u, sum, 1);";
        let kept = filtered("src/k.cu", shuffle).unwrap();
        assert_eq!(kept.mechanisms, ["warp shuffles"]);
        assert_eq!(kept.symbols, ["rms_norm"]);
        assert_eq!(kept.topics, ["normalization"]);
        for path in ["src/rocm/k.cu", "tests/k.cu", "docs/k.cu", "k.md"] {
            assert_eq!(filtered(path, shuffle), None, "{path}");
        }
        for lines in [
            "+  // use __shfl_xor_sync",
            "-  __shfl_sync(a, b);\n+  __shfl_sync(a,\n+    b);",
            "-  int a;\n+  int b;",
        ] {
            assert_eq!(filtered("src/k.cu", lines), None, "{lines}");
        }
    }
}
