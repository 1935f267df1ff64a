//! The names that code defines, found by the look of a line.

use hone_core::text;

/// Names that say nothing about what a kernel does.
const GENERIC_NAMES: &str = "operator sizeof alignas decltype void constexpr forward main Params \
                             Arguments SharedStorage kernel";

/// The names that `source` defines, those of kernels first.
pub fn defined_in(source: &str) -> Vec<&str> {
    let mut kernels = Vec::new();
    let mut others = Vec::new();
    let mut follows_a_mark = false;
    for line in source.lines().map(str::trim) {
        let is_kernel = marks_a_kernel(line) || follows_a_mark;
        match name_in(line, is_kernel) {
            Some(name) => {
                if is_kernel {
                    kernels.push(name);
                } else {
                    others.push(name);
                }
                follows_a_mark = false;
            }
            None => follows_a_mark = is_kernel,
        }
    }
    [kernels, others].concat()
}

/// Whether a kernel's definition is on this line or the next.
pub fn marks_a_kernel(line: &str) -> bool {
    ["__global__", "@triton.jit", "@cute.kernel", "#[kernel]"]
        .iter()
        .any(|mark| line.contains(mark))
}

/// The names that a patch's lines define, and those that its hunks lie in.
pub fn touched_by(patch: &str) -> Vec<&str> {
    fn name_of(line: &str) -> Option<&str> {
        match line.strip_prefix("@@") {
            Some(heading) => name_in(heading.split_once("@@")?.1.trim(), true),
            None => name_in(line.strip_prefix('+')?.trim(), false),
        }
    }
    patch.lines().filter_map(name_of).collect()
}

/// With `is_definition`, a line that has a parameter list is taken to define a function.
fn name_in(line: &str, is_definition: bool) -> Option<&str> {
    let is_part = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    let declared = ["def ", "class ", "struct ", "fn ", "pub fn "]
        .iter()
        .find_map(|word| line.strip_prefix(word));
    let is_function = is_definition || line.contains("__global__") || line.contains("__device__");
    let before_each_list = line
        .match_indices('(')
        .filter_map(|(place, _)| line[..place].rsplit(|letter| !is_part(letter)).next());
    // An attribute has a list too.
    let is_name = |name: &&str| {
        text::is_identifier(name)
            && name.len() > 3
            && !name.starts_with("__")
            && name.contains(char::is_lowercase)
    };
    let is_own = |name: &&str| !GENERIC_NAMES.split(' ').any(|word| word == *name);
    match declared {
        _ if line.starts_with(['/', '#', '*', '@']) => None,
        Some(rest) => rest.split(|letter| !is_part(letter)).next().filter(is_name),
        None => before_each_list.filter(is_name).find(|_| is_function),
    }
    .filter(is_own)
}
