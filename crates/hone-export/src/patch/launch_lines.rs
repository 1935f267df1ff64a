//! Puts back the `hone:` launch that the user wrote into their own file, which their task still
//! needs after an in-place edit.

use hone_core::knobs::Knobs;
use hone_core::{directives, text};

use super::constants::with_knob_values;

/// `edited` with the launch directives of `original`, which is the user's file at `path`.
pub fn with_launch_of(path: &str, original: &str, edited: &str) -> String {
    let knobs = Knobs::parse(path, original).unwrap_or_default().current().0;
    let mark = if path.ends_with(".py") { "#" } else { "//" };
    let is_code = |line: &&str| directives::in_line(line).is_none();
    let mut lines: Vec<String> = edited.lines().map(str::to_owned).collect();
    let mut dropped = 0;
    for (index, comment) in directives::lines(original) {
        let launch = directives::split(index, comment).filter(|it| !it.is_tuning());
        let launch = text::join(launch.map(|directive| directive.text), "; ");
        if launch.is_empty() {
            dropped += 1;
            continue;
        }
        // It goes back where it was if nothing above it has changed, and otherwise at the end.
        let old_position = (index - dropped).min(lines.len());
        let was_above = original.lines().take(index).filter(is_code);
        let is_above = lines[..old_position].iter().map(String::as_str);
        let position = if was_above.eq(is_above.filter(is_code)) {
            old_position
        } else {
            lines.len()
        };
        let launch = with_knob_values(&launch, &knobs);
        lines.insert(position, format!("{mark} hone: {launch}"));
    }
    lines.into_iter().map(|line| line + "\n").collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launch_stays_in_its_place_unless_the_code_above_it_has_changed() {
        let original = "// hone: knob T in 64\nint a;\n// hone: grid = n / T; block = T\nint b;\n";
        assert_eq!(
            with_launch_of("k.cu", original, "int a;\nint c;\n"),
            "int a;\n// hone: grid = n / 64; block = 64\nint c;\n"
        );
        assert_eq!(
            with_launch_of("k.cu", original, "int z;\nint b;\n"),
            "int z;\nint b;\n// hone: grid = n / 64; block = 64\n"
        );
    }
}
