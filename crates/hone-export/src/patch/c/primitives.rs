//! Copies the `<hone/…>` headers that a kernel uses to beside the files that include them.

use hone_core::{Candidate, Files};

use crate::patch::file_path;

pub fn add_headers(files: &mut Files, kernel: &Candidate) {
    let primitives: Files = hone_build::primitives_needed_by(kernel)
        .map(|(path, text)| (path, text.into()))
        .collect();
    let mut pending = Vec::new();
    for (path, source) in files.iter_mut() {
        for name in primitives.keys() {
            let quoted = format!("\"{name}\"");
            *source = source.replace(&format!("<{name}>"), &quoted);
            if source.contains(&quoted) {
                pending.push((file_path::folder(path).to_owned(), name));
            }
        }
    }
    while let Some((folder, name)) = pending.pop() {
        let source = &primitives[name];
        let previous = files.insert(format!("{folder}{name}"), source.clone());
        if previous.is_some() {
            continue;
        }
        // One primitive includes another without the `hone/`.
        for other in primitives.keys() {
            if source.contains(&format!("\"{}\"", other.trim_start_matches("hone/"))) {
                pending.push((folder.clone(), other));
            }
        }
    }
}
