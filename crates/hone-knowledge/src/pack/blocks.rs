//! The places at which a page can be cut: between its paragraphs, items and rows.

use hone_syntax::span_in;

use super::page::sections;

/// A longer section is also searched a block at a time.
const MAX_PASSAGE: usize = 1600;
/// These sections only lead elsewhere.
const POINTERS: [&str; 2] = ["Sources", "Read next"];

/// A paragraph, a list's item, a table's row, or a fenced block.
pub struct Block<'a> {
    /// Its section's. It is empty before the first.
    pub heading: &'a str,
    /// Of a row, the two lines at the head of its table.
    pub columns: &'a str,
    pub text: &'a str,
}

pub fn blocks(body: &str) -> Vec<Block<'_>> {
    let of_section = |(heading, text)| blocks_of(heading, text);
    telling_sections(body).flat_map(of_section).collect()
}

/// The parts that are searched, each with its heading: the sections, and the blocks of long ones.
pub fn passages(body: &str) -> Vec<(&str, &str)> {
    let mut passages = Vec::new();
    for (heading, text) in telling_sections(body) {
        passages.push((heading, without_heading(heading, text)));
        if text.len() > MAX_PASSAGE {
            let blocks = blocks_of(heading, text).into_iter();
            passages.extend(blocks.map(|block| (heading, block.text)));
        }
    }
    passages.retain(|(_, text)| !text.trim().is_empty());
    passages
}

fn telling_sections(body: &str) -> impl Iterator<Item = (&str, &str)> {
    let sections = sections(body).into_iter();
    sections.filter(|(heading, _)| !POINTERS.contains(heading))
}

fn without_heading<'a>(heading: &str, section: &'a str) -> &'a str {
    if heading.is_empty() {
        return section;
    }
    section.split_once('\n').map_or("", |(_, rest)| rest)
}

fn blocks_of<'a>(heading: &'a str, section: &'a str) -> Vec<Block<'a>> {
    let section = without_heading(heading, section);
    let mut blocks = Vec::<Block>::new();
    let mut columns = "";
    let mut is_fenced = false;
    let mut follows_a_gap = true;
    for line in section.lines() {
        let is_row = line.starts_with('|');
        let is_rule = is_row && line.contains("--") && line.chars().all(|it| "|-: ".contains(it));
        let end = span_in(section, line).end;
        let extended = |block: &Block| &section[span_in(section, block.text).start..end];
        if !is_fenced && line.trim().is_empty() {
            follows_a_gap = true;
            continue;
        }
        let begins = !is_fenced && (follows_a_gap || is_row || is_item(line));
        if !is_fenced && is_rule {
            columns = blocks.pop().as_ref().map_or("", extended);
        } else if let Some(last) = blocks.last_mut().filter(|_| !begins) {
            last.text = extended(last);
        } else {
            blocks.push(Block {
                heading,
                columns: if is_row { columns } else { "" },
                text: line,
            });
        }
        is_fenced ^= line.trim_start().starts_with("```");
        follows_a_gap = false;
    }
    blocks
}

fn is_item(line: &str) -> bool {
    let after_number = line.trim_start_matches(|it: char| it.is_ascii_digit());
    let is_numbered = after_number.len() < line.len() && after_number.starts_with(". ");
    is_numbered || line.starts_with("- ") || line.starts_with("* ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_is_cut_only_between_paragraphs_items_and_rows() {
        let body = "One\ntwo.\n\n## A\n\n| x |\n|---|\n| 1 |\n| 2 |\n\n- b\n  c\n- d\n\n\
                    ```\ne\n\n- f\n```\n\n## Sources\n\ng\n";
        let blocks = blocks(body);
        assert_eq!(
            Vec::from_iter(blocks.iter().map(|block| block.text)),
            [
                "One\ntwo.",
                "| 1 |",
                "| 2 |",
                "- b\n  c",
                "- d",
                "```\ne\n\n- f\n```"
            ]
        );
        assert_eq!(
            (blocks[2].heading, blocks[2].columns),
            ("A", "| x |\n|---|")
        );
        assert_eq!(blocks[3].columns, "");
    }
}
