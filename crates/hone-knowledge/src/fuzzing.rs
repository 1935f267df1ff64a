//! No page, diff, key or query makes a reader panic.

use hone_core::mutants;

use crate::index::Query;
use crate::mine::{FileChange, KernelFilter, defined_in};
use crate::pack::page::Page;
use crate::pack::tables::Table;
use crate::pack::{Citation, blocks, plain_description};
use crate::{Filter, Key, Kind, LicenceTerms};

#[test]
fn pages() {
    let sample = "---\nkey: a/b#1\ntopics: [rope]\n---\n# RMSNorm on H100\n\n## A [b](../c.md#d) <!-- e --> <details>f</details>\n\
                  [`g`](https://github.com/a/b/blob/0123456789ab/h.cu#L3) a/b@0123456789ab a/b:c.cu\n```cuda\ncp.async\n```\n\
                  | [a/b#2](https://github.com/a/b/pull/2) | `0123456789ab` | 2026-01-01 | moe | sm90 | TMA | `a.cu` | `k` |\n";
    mutants::each(sample, 400, |input| {
        let page = Page::parse("references/prs/b.md", input);
        page.links()
            .for_each(|link| drop((Citation::of(&link), page.resolve(link.target))));
        let _ = (
            page.code(),
            blocks::passages(input),
            Table::read(&page),
            plain_description(input),
            Key::parse(input),
        );
        Key::all_in(input).for_each(|key| drop(key.address(None)));
        Query::new(input, &Filter::default(), &[]).snippet(input);
    });
}

#[test]
fn diffs() {
    let sample = "diff --git a/k.cu b/k.cu\n@@ -1 +1 @@ template <int N> __global__ void k(float \
                  *x) {\n-/* Copyright 2020 A\n- * SPDX-License-Identifier: MIT OR Apache-2.0 \
                  */\n+def f(x):\n+  x = __shfl_sync(~0u, x, 0);\n";
    mutants::each(sample, 600, |input| {
        let _ = (
            defined_in(input),
            LicenceTerms::default().for_files([input].into_iter(), false),
            crate::licence::after_header(input),
        );
        KernelFilter::new("a/b").change(
            &Key::parse("a/b#1"),
            Kind::Pr,
            input,
            &FileChange::all_in(input),
        );
    });
}
