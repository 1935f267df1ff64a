//! The plan: the user's guidance, and ranked directions. Its one copy is a Markdown file that the
//! user may edit at any time.

use std::collections::HashSet;

use hone_core::{Error, Result, text};
use hone_ledger::{Home, MAX_PLAN_BYTES, PLAN};
use serde::Serialize;

const MAX_TITLE: usize = 200;
const MAX_WHY: usize = 400;
const MAX_DIRECTIONS: usize = 500;
/// A direction whose reason begins with one of these two phrases describes the kernel as it was
/// when the plan was made. See [`Plan::drop_overtaken`].
pub const FROM_THE_PROFILE: &str = "The profile:";
pub const FROM_A_RIVAL: &str = "That rival is so much faster.";
const ADVICE: &str = "<!-- Edit freely: this is read before every round. Directions are taken \
                      from the top, and known by their first line. -->";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub guidance: String,
    pub directions: Vec<Direction>,
    /// A list of the keys of the pages to read first.
    pub reading: String,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Direction {
    pub title: String,
    /// The predicted speed-up.
    pub gain: Option<f64>,
    pub why: String,
}

impl Direction {
    pub fn new(title: &str, gain: f64, why: &str) -> Self {
        Self {
            title: title.into(),
            gain: Some((gain * 100.0).round() / 100.0),
            why: why.into(),
        }
    }

    /// Parses a Markdown list. Each item is a title that may end in a gain, as `(1.3x)` or
    /// `(+30%)`, and then the reason, which may go on in indented lines.
    pub fn list(text: &str) -> Vec<Self> {
        let text = text.replace('\u{a0}', " ");
        let mut directions: Vec<Self> = Vec::new();
        for line in text.lines().filter(|line| !line.trim().is_empty()) {
            match (list_item(line), directions.last_mut()) {
                (None, Some(last)) if line.starts_with([' ', '\t']) => {
                    last.why = format!("{} {}", last.why, line.trim()).trim().into();
                }
                (item, _) => directions.push(Self::of_line(item.unwrap_or(line))),
            }
        }
        directions.retain(|direction| !direction.title.is_empty());
        directions
    }

    fn of_line(line: &str) -> Self {
        for (open, _) in line.match_indices('(') {
            if let Some((figure, why)) = line[open + 1..].split_once(')')
                && let Some(gain) = parse_gain(figure)
            {
                let why = why.trim_start_matches(['.', ':']).trim();
                return Self::new(line[..open].trim(), gain, why);
            }
        }
        Self {
            title: line.trim().into(),
            gain: None,
            why: String::new(),
        }
    }

    /// The direction, cut to the length that a brief allows.
    pub fn clipped(&self) -> Self {
        Self {
            title: text::gist(&self.title, MAX_TITLE),
            gain: self.gain,
            why: text::gist(&self.why, MAX_WHY),
        }
    }
}

/// The speed-up in a figure such as `1.3x`, `ca. 2×` or `+30%`.
fn parse_gain(figure: &str) -> Option<f64> {
    // A sign is ignored: `-20%` describes the time, and is a gain too.
    let first_digit = figure.find(|letter: char| letter.is_ascii_digit())?;
    // The point in `.9x` belongs to the number, but that in `ca.2x` does not.
    let has_leading_point = figure[..first_digit]
        .strip_suffix('.')
        .is_some_and(|before| !before.ends_with(char::is_alphabetic));
    let start = first_digit - usize::from(has_leading_point);
    let digits = figure[start..].strip_suffix(['x', '×', '%'])?;
    let number: f64 = digits.trim().replace(',', ".").parse().ok()?;
    if !number.is_finite() {
        None
    } else if figure.ends_with('%') {
        Some(1.0 + number / 100.0)
    } else {
        Some(number)
    }
}

/// The text after the line's bullet or number, if it has one.
fn list_item(line: &str) -> Option<&str> {
    let (mark, rest) = line
        .strip_prefix(' ')
        .unwrap_or(line)
        .split_once([' ', '\t'])?;
    let is_number = mark
        .strip_suffix(['.', ')'])
        .is_some_and(|number| number.parse::<u32>().is_ok());
    (is_number || ["-", "*", "+", "•"].contains(&mark)).then_some(rest)
}

impl std::fmt::Display for Direction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.gain {
            Some(gain) => write!(f, "{} ({gain:.2}x)", self.title),
            None => f.write_str(&self.title),
        }
    }
}

impl Plan {
    /// Whatever is under neither `Directions` nor `Reading` is guidance, so that nothing a user
    /// writes is lost.
    pub fn parse(text: &str) -> Self {
        let mut guidance = String::new();
        let mut directions = String::new();
        let mut reading = String::new();
        let mut section = &mut guidance;
        for line in text.lines().filter(|line| line.trim() != ADVICE) {
            let Some(heading) = line.strip_prefix('#') else {
                section.extend([line, "\n"]);
                continue;
            };
            let heading = heading.trim_matches(['#', ' ', '\t', ':', '\u{a0}']);
            section = match heading.to_lowercase().as_str() {
                "directions" => &mut directions,
                "reading" => &mut reading,
                "guidance" | "plan" => &mut guidance,
                _ => {
                    guidance.extend([line, "\n"]);
                    &mut guidance
                }
            };
        }
        Self {
            guidance: guidance.trim().into(),
            directions: Direction::list(&directions),
            reading: reading.trim().into(),
        }
    }

    /// As [`Self::parse`], but a plan that is too large is an error.
    pub(crate) fn read(text: &str) -> Result<Self> {
        if text.len() as u64 > MAX_PLAN_BYTES {
            return Err(Error::input(format!(
                "a plan may be at most {}",
                text::size(MAX_PLAN_BYTES)
            ))
            .hint("shorten it"));
        }
        let plan = Self::parse(text);
        if plan.directions.len() > MAX_DIRECTIONS {
            return Err(too_many(plan.directions.len()));
        }
        Ok(plan)
    }

    /// The plan in a run's folder, if it has one.
    pub fn of_run(home: &Home, run: &str) -> Result<Option<Self>> {
        let Some(text) = home.plan(run)? else {
            return Ok(None);
        };
        let path = home.repository(run).join(PLAN);
        let plan = Self::read(&text).map_err(|error| error.at(path.display()))?;
        Ok(Some(plan))
    }

    /// The text for the plan's file. It is parsed again to check the limits, since guidance may
    /// itself hold a list of directions.
    pub fn checked_text(&self) -> Result<String> {
        let text = text::printable(&self.to_string());
        Self::read(&text)?;
        Ok(text)
    }

    /// As [`Self::add_guidance`], but it is an error if the plan becomes too large.
    pub fn with_guidance(mut self, guidance: &[String]) -> Result<Self> {
        self.add_guidance(guidance);
        self.checked_text()?;
        Ok(self)
    }

    /// Appends each piece of guidance that the plan does not have yet.
    pub fn add_guidance(&mut self, guidance: &[String]) {
        for piece in guidance.iter().map(|piece| piece.trim()) {
            if !format!("\n{}\n", self.guidance).contains(&format!("\n{piece}\n")) {
                self.guidance = format!("{}\n{piece}", self.guidance).trim().into();
            }
        }
    }

    pub fn find(&self, title: &str) -> Option<&Direction> {
        self.directions.iter().find(|known| known.title == title)
    }

    /// As [`Self::add`], but it adds none if they do not all fit.
    pub fn add_all(&mut self, directions: Vec<Direction>) -> Result<()> {
        let new_titles: HashSet<String> = directions
            .iter()
            .map(|direction| direction.clipped().title.to_ascii_lowercase())
            .filter(|title| !self.has_title(title))
            .collect();
        let count = self.directions.len() + new_titles.len();
        if count > MAX_DIRECTIONS {
            return Err(too_many(count));
        }
        self.add(directions);
        Ok(())
    }

    /// Inserts each new direction before the first with a smaller gain, while there is room, and
    /// returns how many it added. Directions that the user gave no gain keep their places.
    pub fn add(&mut self, directions: impl IntoIterator<Item = Direction>) -> usize {
        let before = self.directions.len();
        for new in directions.into_iter().map(|direction| direction.clipped()) {
            if self.directions.len() >= MAX_DIRECTIONS || self.has_title(&new.title) {
                continue;
            }
            let promises_less = |old: &Direction| old.gain.is_some() && old.gain < new.gain;
            let index = self.directions.iter().position(promises_less);
            self.directions
                .insert(index.unwrap_or(self.directions.len()), new);
        }
        self.directions.len() - before
    }

    /// Called when one attempt gains `speedup`. A large gain means a different kernel, so the
    /// directions that the old kernel's profile or a rival suggested are dropped if the attempt
    /// has delivered nearly all that they promised.
    pub fn drop_overtaken(&mut self, speedup: f64) {
        self.directions.retain(|Direction { gain, why, .. }| {
            let is_about_old_kernel =
                why.starts_with(FROM_THE_PROFILE) || why.starts_with(FROM_A_RIVAL);
            let is_delivered = gain.is_some_and(|gain| speedup >= (0.9 * gain).max(1.5));
            !(is_about_old_kernel && is_delivered)
        });
    }

    fn has_title(&self, title: &str) -> bool {
        let mut titles = self.directions.iter().map(|direction| &direction.title);
        titles.any(|known| known.eq_ignore_ascii_case(title))
    }
}

fn too_many(count: usize) -> Error {
    Error::input(format!(
        "a plan may have at most {MAX_DIRECTIONS} directions, and this makes {count}"
    ))
    .hint("keep the most promising ones")
}

impl std::fmt::Display for Plan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "# Plan\n{ADVICE}\n\n")?;
        if !self.reading.is_empty() {
            write!(f, "## Reading\n{}\n\n", self.reading)?;
        }
        write!(f, "## Guidance\n{}\n\n## Directions\n", self.guidance)?;
        for (index, direction) in self.directions.iter().enumerate() {
            writeln!(f, "{}. {direction}", index + 1)?;
            if !direction.why.is_empty() {
                writeln!(f, "   {}", direction.why)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_reads_back_as_it_was_written_and_keeps_a_users_words() {
        let mut plan = Plan::parse(
            "No atomics.\n## directions:\n- Mine\n* Tile it (+20%): for reuse\n\tand more\n## \
             Notes\nBe brief.",
        );
        assert_eq!(plan.guidance, "No atomics.\n## Notes\nBe brief.");
        assert_eq!(
            plan.directions[1],
            Direction::new("Tile it", 1.2, "for reuse and more")
        );
        assert_eq!(
            plan.add(Direction::list("1. Use f(x) (2×)\n2. tile it (9x)")),
            1
        );
        assert_eq!(
            Vec::from_iter(plan.directions.iter().map(|direction| &direction.title)),
            ["Mine", "Use f(x)", "Tile it"]
        );
        assert_eq!(Plan::parse(&plan.to_string()), plan);
    }

    #[test]
    fn a_leading_point_counts_and_guidance_within_other_guidance_is_kept() {
        let gains = Direction::list("- a (.9x)\n- b (ca.2x)")
            .into_iter()
            .map(|direction| direction.gain);
        assert_eq!(Vec::from_iter(gains), [Some(0.9), Some(2.0)]);
        let mut plan = Plan::default();
        plan.add_guidance(
            &["Do not use atomics", "use atomics", "use atomics", ""].map(String::from),
        );
        assert_eq!(plan.guidance, "Do not use atomics\nuse atomics");
    }

    #[test]
    fn a_leap_drops_what_the_old_kernel_promised_and_nothing_of_the_users() {
        let left = |speedup| {
            let mut plan = Plan::parse(&format!(
                "## Directions\n- Match it (9x) {FROM_A_RIVAL}\n- Fuse (3x) {FROM_THE_PROFILE} 12 \
                 launches\n- Widen (1.1x) {FROM_THE_PROFILE} narrow loads\n- Mine (1.2x)"
            ));
            plan.drop_overtaken(speedup);
            text::join(
                plan.directions.iter().map(|direction| &direction.title),
                ", ",
            )
        };
        assert_eq!(
            [1.2, 2.8, 8.9].map(left),
            ["Match it, Fuse, Widen, Mine", "Match it, Mine", "Mine"]
        );
    }
}
