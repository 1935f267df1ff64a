//! Identifying a licence, and whether it allows code to be copied into a kernel that is shipped.

use spdx::{Expression, ParseMode};

use crate::text;

/// Each licence, with phrases that all occur in its text. A licence that contains another's phrases
/// comes before it.
const KNOWN: [(&str, &[&str]); 8] = [
    (
        "BSD-3-Clause",
        &[
            "redistribution and use in source and binary forms",
            "neither the name",
        ],
    ),
    (
        "BSD-2-Clause",
        &["redistribution and use in source and binary forms"],
    ),
    ("MIT", &["permission is hereby granted, free of charge"]),
    ("Apache-2.0", &["apache license", "version 2.0"]),
    ("MPL-2.0", &["mozilla public license version 2.0"]),
    ("AGPL-3.0", &["gnu affero general public license version 3"]),
    ("LGPL-3.0", &["gnu lesser general public license version 3"]),
    ("GPL-3.0", &["gnu general public license version 3"]),
];

/// The licences that require no more than a notice.
const PERMISSIVE: [&str; 11] = [
    "0BSD",
    "Apache-2.0",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "BSL-1.0",
    "CC0-1.0",
    "ISC",
    "MIT",
    "MIT-0",
    "Unlicense",
    "Zlib",
];

pub fn is_its_file(name: &str) -> bool {
    ["license", "licence", "copying"]
        .iter()
        .any(|start| name.to_lowercase().starts_with(start))
}

/// Returns the expression in a source file's SPDX tag.
pub fn tagged(source: &str) -> Option<&str> {
    let (_, rest) = source.split_once("SPDX-License-Identifier:")?;
    let expression = rest.lines().next()?;
    Some(expression.trim().trim_end_matches("*/").trim())
}

/// Returns the SPDX identifier of the licence with this text.
pub fn recognised(licence: &str) -> Option<&'static str> {
    let words = text::join(licence.to_lowercase().split_whitespace(), " ");
    // A file that lists third parties' licences too begins with the project's own.
    let known = KNOWN
        .iter()
        .filter(|(_, phrases)| phrases.iter().all(|phrase| words.contains(phrase)));
    known
        .min_by_key(|(_, phrases)| words.find(phrases[0]))
        .map(|(name, _)| *name)
}

pub fn is_permissive(expression: &str) -> bool {
    let allows = |asked: &spdx::LicenseReq| {
        asked
            .license
            .id()
            .is_some_and(|id| PERMISSIVE.contains(&id.name))
    };
    Expression::parse_mode(expression, ParseMode::LAX)
        .is_ok_and(|expression| expression.evaluate(allows))
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_licence_that_must_be_kept_has_to_be_permissive() {
        for open in [
            "MIT",
            "GPL-3.0-only OR MIT",
            "Apache-2.0 WITH LLVM-exception AND BSD-3-Clause",
        ] {
            assert!(super::is_permissive(open), "{open}");
        }
        for closed in [
            "GPL-3.0-only",
            "MIT AND LicenseRef-NvidiaProprietary",
            "see LICENSE",
            "",
        ] {
            assert!(!super::is_permissive(closed), "{closed}");
        }
    }
}
