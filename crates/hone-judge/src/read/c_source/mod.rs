//! Reading C, C++ and CUDA as far as finding one function among other code needs. It is no parser: whatever
//! it gets wrong, a compiler then refuses.

mod extract;
mod flatten;
mod items;
mod widen;

use std::sync::LazyLock;

use regex_lite::{Match, Regex};

pub use self::extract::for_the_cpu;
pub use self::flatten::flatten;
pub use self::items::{Item, definitions, items};

/// Names, numbers, strings and signs. Line ends are kept, since they end directives; comments are not.
fn tokens(source: &str) -> impl Iterator<Item = Match<'_>> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        let comments = r"//[^\n]*|/\*.*?\*/|\\\r?\n";
        let strings = r#"R"\(.*?\)"|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"#;
        let rest = r"\.?\d(?:[eEpP][+-]|[\w.'])*|\w+|<<<|::|->|[^ \t\r]";
        Regex::new(&format!("(?s){comments}|{strings}|{rest}")).expect("it is valid")
    });
    TOKEN.find_iter(source).filter(|token| !["//", "/*", "\\"].iter().any(|start| token.as_str().starts_with(start)))
}
