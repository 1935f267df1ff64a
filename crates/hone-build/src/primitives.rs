//! The headers of `references/primitives/`, which CUDA includes as `<hone/NAME>`.

use hone_core::Candidate;
use include_dir::{Dir, include_dir};

static PRIMITIVES: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../references/primitives");

/// Returns each header's path and text, if `code` includes any of them. Other code gets none, so
/// that its cached builds and its exports do not depend on them.
pub fn needed_by(code: &Candidate) -> impl Iterator<Item = (String, &'static str)> {
    let is_needed = code
        .dependencies()
        .iter()
        .any(|used| used.name.starts_with("hone/"));
    let headers = PRIMITIVES.files().filter(move |_| is_needed);
    headers.map(|file| {
        (
            format!("hone/{}", file.path().display()),
            file.contents_utf8().unwrap_or_default(),
        )
    })
}
